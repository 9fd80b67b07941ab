// Times an allocation of 64 KiB for use at once, and its free, through C and through OpenMP. It prints JSON.
#include <forebay.h>
#include <omp.h>
#include <stdio.h>

enum { PAIRS = 20000, BYTES = 64 << 10 };

int main(void) {
  forebay_device *device;
  forebay_pool *pool;
  const omp_allocator_handle_t allocator = omp_get_device_allocator(0, omp_default_mem_space);
  if (allocator == omp_null_allocator) return 1;
  if (forebay_device_open(NULL, &device) || forebay_pool_find(device, "default", &pool)) return 1;
  double in_c = 0, in_openmp = 0;
  for (int pass = 0; pass < 2; ++pass) {
    const double start = omp_get_wtime();
    for (int pair = 0; pair < PAIRS; ++pair) {
      void *block;
      if (forebay_alloc_now(pool, BYTES, &block) || forebay_free_now(block)) return 1;
    }
    const double middle = omp_get_wtime();
    for (int pair = 0; pair < PAIRS; ++pair) {
      void *block = omp_alloc(BYTES, allocator);
      if (!block) return 1;
      omp_free(block, allocator);
    }
    in_c = middle - start, in_openmp = omp_get_wtime() - middle;
  }
  printf("{\"C\": %.1f, \"OpenMP\": %.1f}\n", in_c * 1e9 / PAIRS, in_openmp * 1e9 / PAIRS);
  return 0;
}
