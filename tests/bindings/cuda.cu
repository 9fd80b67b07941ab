// Forebay's memory in a CUDA program's own kernels and streams, in Thrust, and under Colvars. It needs a GPU.
#define COLVARS_CUDA
#include "colvars_stand_in.hpp"
// The adapter comes after Colvars' headers.
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <forebay.hpp>
#include <forebay/colvars.hpp>
#include <forebay/cuda.hpp>

#include "kernels.cuh"

namespace {

constexpr int COUNT = 1 << 20;

void own_kernels_run_on_an_adopted_stream() {
  const OwnStream own;
  const auto stream = forebay::stream::adopt(forebay::device(), own.native);
  forebay::buffer<int> values(stream, std::vector<int>(COUNT, 2));
  add_late(own.native, values.data(), COUNT, 40);
  REQUIRE(values.download() == std::vector<int>(COUNT, 42));
}

// The pool has room for one allocation, so the next one must get the same memory, behind the slow kernel.
void a_free_covers_unseen_kernels_wherever_they_run() {
  forebay_pool_options options{};
  options.limit = COUNT * sizeof(int);
  const forebay::device device;
  const forebay::pool pool(device, "tight", options);
  const OwnStream own;
  const forebay::stream home(pool), next(pool), user = forebay::stream::adopt(device, own.native);
  for (int way = 0; way < 3; ++way) {
    void* first;
    OK(forebay_alloc(home.get(), options.limit, &first));
    user.follow(home);
    add_late(own.native, static_cast<int*>(first), COUNT, 1);
    if (way == 0) user.use(first);
    OK(way == 2 ? forebay_free_now(first) : forebay_free((way == 0 ? home : user).get(), first));
    forebay::buffer<int> second(next, COUNT);
    next.fill(second.data(), 7, COUNT);
    device.synchronize();
    REQUIRE(second.download() == std::vector<int>(COUNT, 7));
  }
}

void thrust_keeps_vectors_and_temporaries_in_a_pool() {
  const forebay::pool pool(forebay::device(), "thrust");
  const forebay::stream stream(pool);
  forebay::cuda_resource resource(pool), ordered = resource.ordered_on(stream);
  {
    thrust::device_vector<int, forebay::thrust_allocator<int>> values(COUNT, forebay::thrust_allocator<int>(&resource));
    thrust::sequence(values.begin(), values.end(), COUNT, -1);
    CUDA(cudaDeviceSynchronize());
    REQUIRE(pool.stats().allocations == 1);
    thrust::sort(thrust::cuda::par(&ordered).on(stream.native<cudaStream_t>()), values.begin(), values.end());
    REQUIRE(values.front() == 1 && values.back() == COUNT && pool.stats().allocations > 1);
  }
  REQUIRE(pool.stats().live_bytes == 0);
}

__global__ void apply_spring(double* forces, const double* positions, const float* masses, int atoms) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < 3 * atoms) atomicAdd(forces + index, -masses[index % atoms] * positions[index]);
}

void a_colvars_step_runs_through_the_adapter() {
  const OwnStream own;
  forebay::colvars_proxy<colvarproxy_gpu> adapter(forebay::stream::adopt(forebay::device(), own.native));
  colvarproxy_gpu& proxy = adapter;
  const float positions[] = {1, 2, 3, 4, 5, 6}, masses[] = {1, 10};
  std::vector<double> forces(6);
  adapter.resize_atoms(2);
  adapter.load_masses(masses);
  for (int step = 0; step < 2; ++step) {
    adapter.load_positions(positions);
    adapter.clear_applied_forces();
    apply_spring<<<1, 32, 0, proxy.get_default_stream()>>>(proxy.proxy_atoms_new_colvar_forces_gpu(),
                                                           proxy.proxy_atoms_positions_gpu(),
                                                           proxy.proxy_atoms_masses_gpu_float(), 2);
    adapter.store_applied_forces(forces.data());
    REQUIRE(forces == (std::vector<double>{-1, -2, -3, -40, -50, -60}));
  }

  // Colvars' own pinned memory is read when the stream gets there, and kernels can address the adapter's.
  void *pinned, *on_device, *result;
  CUDA(cudaHostAlloc(&pinned, sizeof(int), cudaHostAllocMapped));
  *static_cast<int*>(pinned) = 1;
  OK(proxy.allocate_device_T(&on_device, 1, sizeof(int)) | proxy.allocate_host_T(&result, 1, sizeof(int)));
  add_late(own.native, static_cast<int*>(pinned), 1, 2);
  OK(proxy.copy_HtoD_T_async(pinned, on_device, 1, sizeof(int), own.native));
  OK(proxy.copy_DtoH_T_async(on_device, result, 1, sizeof(int), own.native));
  add_late(own.native, static_cast<int*>(result), 1, 4);
  CUDA(cudaStreamSynchronize(own.native));
  REQUIRE(*static_cast<int*>(result) == 7);
  OK(proxy.deallocate_device_T(&on_device) | proxy.deallocate_host_T(&result));
  CUDA(cudaFreeHost(pinned));
}

}  // namespace

int main() {
  RUN(own_kernels_run_on_an_adopted_stream);
  RUN(a_free_covers_unseen_kernels_wherever_they_run);
  RUN(thrust_keeps_vectors_and_temporaries_in_a_pool);
  RUN(a_colvars_step_runs_through_the_adapter);
}
