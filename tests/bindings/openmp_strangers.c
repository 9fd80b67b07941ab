// A program that is linked with -rdynamic, so that it can stand in for an offload runtime with five devices and for
// a libomp whose allocators have one more field at their start. It must get that count, and no allocator.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>

int __tgt_get_num_devices(void) { return 5; }

omp_allocator_handle_t omp_init_allocator(omp_memspace_handle_t space, int count, omp_alloctrait_t traits[]) {
  __typeof__(omp_init_allocator) *real = dlsym(RTLD_NEXT, "omp_init_allocator");
  return real(space, count, traits) - sizeof(void *);
}

void omp_destroy_allocator(omp_allocator_handle_t allocator) {
  __typeof__(omp_destroy_allocator) *real = dlsym(RTLD_NEXT, "omp_destroy_allocator");
  real(allocator + sizeof(void *));
}

int main(void) { return omp_get_num_devices() != 5 || omp_get_device_allocator(0, omp_default_mem_space); }
