// Plays CSV traces on a peer allocator.
// Usage: play PEER INITIAL_BYTES CAP_BYTES TRACE...   Each trace gets a thread; a cap of 0 is none.
#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime.h>

#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/binning_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "player.hpp"

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

cudaStream_t stream_of(const Step& step) { return static_cast<cudaStream_t>(step.stream); }

void* new_stream() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

struct DriverPool {
  cudaMemPool_t pool;

  explicit DriverPool(size_t cap) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.maxSize = cap;
    check(cudaMemPoolCreate(&pool, &properties));
    uint64_t keep_everything = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything));
  }
  void* allocate(const Step& step) {
    void* block;
    check(cudaMallocFromPoolAsync(&block, step.bytes, pool, stream_of(step)));
    return block;
  }
  void free(const Step& step, void* block) { check(cudaFreeAsync(block, stream_of(step))); }
  size_t peak_reserved() {
    uint64_t bytes;
    check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &bytes));
    return bytes;
  }
};

template <class Resource>
struct Rmm {
  Resource& resource;
  std::function<size_t()> peak_reserved;

  void* allocate(const Step& step) { return resource.allocate(cuda::stream_ref{stream_of(step)}, step.bytes, 256); }
  void free(const Step& step, void* block) { resource.deallocate(cuda::stream_ref{stream_of(step)}, block, step.bytes, 256); }
};

// PYTORCH_CUDA_ALLOC_CONF picks its mode.
struct Torch {
  Torch(size_t cap, size_t device_bytes) {
    c10::cuda::CUDACachingAllocator::init(1);
    if (cap) c10::cuda::CUDACachingAllocator::setMemoryFraction(double(cap) / device_bytes, 0);
  }
  void* allocate(const Step& step) { return c10::cuda::CUDACachingAllocator::raw_alloc_with_stream(step.bytes, stream_of(step)); }
  void free(const Step&, void* block) { c10::cuda::CUDACachingAllocator::raw_delete(block); }
  size_t peak_reserved() { return c10::cuda::CUDACachingAllocator::getDeviceStats(0).reserved_bytes[0].peak; }
};

}  // namespace

void begin_thread() { check(cudaSetDevice(0)); }

int main(int argc, char** argv) {
  using namespace rmm::mr;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& name = arguments.at(0);
  const size_t initial = std::stoull(arguments.at(1)), cap = std::stoull(arguments.at(2)) / 256 * 256;
  std::vector<Trace> traces;
  for (size_t index = 3; index < arguments.size(); ++index) traces.emplace_back(arguments[index], new_stream);
  size_t free_bytes, device_bytes;
  check(cudaMemGetInfo(&free_bytes, &device_bytes));

  if (name == "cudaMallocAsync") report(DriverPool(cap), traces);
  if (name.starts_with("PyTorch")) report(Torch(cap, device_bytes), traces);
  if (name == "RMM arena") {
    // An arena never grows, so without a cap it takes most of the device.
    const size_t bytes = cap ? cap : free_bytes / 4 * 3 / 256 * 256;
    arena_memory_resource arena(cuda_memory_resource{}, bytes);
    report(Rmm{arena, [=] { return bytes; }}, traces);
  }
  pool_memory_resource pool(cuda_memory_resource{}, cap ? cap : initial, cap ? std::optional(cap) : std::nullopt);
  auto pool_size = [&] { return pool.pool_size(); };
  if (name == "RMM pool") report(Rmm{pool, pool_size}, traces);
  binning_memory_resource binning(pool, 8, 20);
  if (name == "RMM binning") report(Rmm{binning, pool_size}, traces);
  std::cerr << "unknown peer " << name << std::endl;
  return 2;
}
