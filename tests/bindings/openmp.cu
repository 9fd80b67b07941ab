// Kernels on memory from OpenMP's device allocators. It needs a GPU, and libomp 21 or later.
#include <omp.h>

#include "kernels.cuh"

static void each_thread_runs_a_kernel_on_its_own_allocation() {
  for (const bool has_host_access : {false, true}) {
    const omp_allocator_handle_t allocator = has_host_access ? omp_get_devices_all_allocator(omp_default_mem_space)
                                                             : omp_get_device_allocator(0, omp_default_mem_space);
#pragma omp parallel for num_threads(4)
    for (int part = 0; part < 4; ++part) {
      const OwnStream own;
      int *values = static_cast<int*>(omp_alloc(4000, allocator)), last;
      cudaPointerAttributes found;
      CUDA(cudaPointerGetAttributes(&found, values));
      REQUIRE(has_host_access ? found.hostPointer == values : found.type == cudaMemoryTypeDevice);
      CUDA(cudaMemsetAsync(values, 0, 4000, own.native));
      add_late(own.native, values, 1000, part + 1);
      CUDA(cudaMemcpyAsync(&last, values + 999, sizeof last, cudaMemcpyDefault, own.native));
      CUDA(cudaStreamSynchronize(own.native));
      REQUIRE(last == part + 1 && (!has_host_access || values[0] == last));
      omp_free(values, allocator);
    }
    omp_destroy_allocator(allocator);
  }
}

int main() { RUN(each_thread_runs_a_kernel_on_its_own_allocation); }
