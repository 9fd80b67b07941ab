// A Forebay pool as RMM's memory resource. It needs a GPU.
#include <forebay/cuda.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/per_device_resource.hpp>

#include "kernels.cuh"

static_assert(cuda::mr::resource_with<forebay::cuda_resource, cuda::mr::device_accessible>);

static void vectors_use_the_pool_on_held_unknown_and_default_streams() {
  const forebay::device device;
  const forebay::pool pool(device, "rmm");
  const forebay::stream held(pool);
  const OwnStream unknown;
  rmm::mr::set_current_device_resource(forebay::cuda_resource(pool, {held}));
  for (const cudaStream_t native : {held.native<cudaStream_t>(), unknown.native, cudaStream_t{}, cudaStreamPerThread}) {
    const cuda::stream_ref stream(native);
    for (int round = 0; round < 3; ++round) {
      rmm::device_uvector<int> values(1000, stream);
      REQUIRE(std::string(forebay::describe(values.data() + 999).pool) == "rmm");
      CUDA(cudaMemsetAsync(values.data(), 0, 4000, native));
      add_late(native, values.data(), 1000, round);
      REQUIRE(values.back_element(stream) == round);
      // This is still running when the vector is freed.
      add_late(native, values.data(), 1000, 100);
    }
  }
  rmm::mr::reset_current_device_resource();
  REQUIRE(pool.stats().allocations == 12 && pool.stats().live_bytes == 0);
}

int main() { RUN(vectors_use_the_pool_on_held_unknown_and_default_streams); }
