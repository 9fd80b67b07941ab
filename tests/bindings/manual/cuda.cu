// The CUDA blocks of docs/cpp.md. They need a GPU, so CI only builds them.
#include <thrust/device_vector.h>
#include <thrust/sort.h>

// Included first, so that the blocks' own includes do nothing inside a function.
#include <forebay.hpp>
#include <forebay/cuda.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/per_device_resource.hpp>

#include "../kernels.cuh"

static __global__ void scale(float* values, std::size_t count) {
  const std::size_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] *= 2;
}

static void a_kernel_on_the_adopted_stream_scales_the_buffer() {
  const OwnStream own;
  const cudaStream_t my_cuda_stream = own.native;
  const std::vector<float> host_vector(1000, 1.5f);
  const int blocks = 4;
#include "cpp/c.cpp"
  REQUIRE(result == std::vector<float>(1000, 3));
}

static void thrust_and_rmm_allocate_from_the_pool() {
  const forebay::device device;
  const forebay::stream stream(device);
  const std::size_t n = 1 << 20;
  const auto allocations = [&] { return forebay::pool::find(device).stats().allocations; };
  const auto before = allocations();
#include "cpp/thrust-and-rmm.cpp"
  // The keys, and the sort's scratch.
  REQUIRE(allocations() >= before + 2 && forebay::describe(keys.data().get()).bytes >= n * sizeof(int));
  {
    const rmm::device_uvector<int> values(n, cuda::stream_ref(stream.native<cudaStream_t>()));
    REQUIRE(std::string(forebay::describe(values.data()).pool) == "default");
  }
  rmm::mr::reset_current_device_resource();
}

int main() {
  RUN(a_kernel_on_the_adopted_stream_scales_the_buffer);
  RUN(thrust_and_rmm_allocate_from_the_pool);
}
