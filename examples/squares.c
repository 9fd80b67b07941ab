// Squares a thousand numbers: in a compiled kernel where the device has a compiler, and else on the host's cores.
//   cc squares.c $(pkg-config --cflags --libs forebay)
#include <forebay.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1000 };

static const char *const SOURCE =
    "#include <forebay_kernel.h>\n"
    "FB_KERNEL void square(FB_GLOBAL float *x, fb_u64 len) { FB_FOR_EACH(i, len) x[i] *= x[i]; }\n";

static void check(forebay_status status) {
  if (status == FOREBAY_OK) return;
  fprintf(stderr, "%s\n", forebay_last_error());
  exit(EXIT_FAILURE);
}

static void square_on_host(size_t begin, size_t end, void *memory) {
  float *x = memory;
  for (size_t i = begin; i < end; ++i) x[i] *= x[i];
}

static void square(forebay_device *device, forebay_stream *stream, void *x) {
  const uint64_t len = COUNT;
  const forebay_argument arguments[] = {{FOREBAY_ARGUMENT_WRITE, x, 0}, {FOREBAY_ARGUMENT_VALUE, &len, sizeof len}};
  forebay_module *module;
  const forebay_status compiled =
      forebay_module_compile(device, &(forebay_source){.main = {"square", SOURCE}}, &module);
  if (compiled == FOREBAY_ERROR_UNSUPPORTED) {
    check(forebay_run_on_host(stream, "square", COUNT, 0, square_on_host, x, arguments, 1));
    return;
  }
  check(compiled);
  forebay_kernel *kernel;
  check(forebay_kernel_create(module, "square", &kernel));
  check(forebay_launch(stream, kernel, &(forebay_grid){.items = COUNT}, arguments, 2));
  check(forebay_kernel_destroy(kernel));
  check(forebay_module_destroy(module));
}

int main(void) {
  forebay_device *device;
  forebay_stream *stream;
  check(forebay_device_open(NULL, &device));
  check(forebay_stream_create(device, &stream));

  float values[COUNT];
  for (int i = 0; i < COUNT; ++i) values[i] = (float)i;
  void *x;
  check(forebay_alloc(stream, sizeof values, &x));
  check(forebay_copy(stream, x, values, sizeof values));
  square(device, stream, x);
  check(forebay_copy(stream, values, x, sizeof values));
  check(forebay_free(stream, x));
  check(forebay_stream_destroy(stream));

  printf("999 squared is %.0f\n", values[999]);
  return values[999] == 998001 ? EXIT_SUCCESS : EXIT_FAILURE;
}
