// Gets memory that device 0 and the host can both address from an OpenMP 6.0 allocator, on every thread.
//   clang -fopenmp device_allocator.c $(pkg-config --libs forebay-omp)
#include <omp.h>
#include <stdio.h>

int main(void) {
  const omp_allocator_handle_t allocator = omp_get_device_and_host_allocator(0, omp_default_mem_space);
  if (allocator == omp_null_allocator) {
    fputs("no library gives libomp device memory\n", stderr);
    return 1;
  }
  double total = 0;
#pragma omp parallel for reduction(+ : total)
  for (int part = 0; part < 8; ++part) {
    double *values = omp_alloc(1000 * sizeof(double), allocator);
    for (int i = 0; i < 1000; ++i) values[i] = part;
    total += values[999];
    omp_free(values, allocator);
  }
  omp_destroy_allocator(allocator);
  printf("the total is %g\n", total);
  return total == 28 ? 0 : 1;
}
