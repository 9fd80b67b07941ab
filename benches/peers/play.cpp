// Plays CSV traces on a peer allocator as `forebay replay` and `forebay bench` do, and prints JSON.
// Usage: play PEER INITIAL_BYTES CAP_BYTES TRACE...   Each trace gets a thread; a cap of 0 is none.
#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/binning_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

struct Step {
  size_t bytes;
  cudaStream_t stream;
  uint32_t slot;
  bool allocates;
};

struct Trace {
  std::vector<Step> steps;
  uint32_t slots = 0;

  explicit Trace(const std::string& path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error("cannot open " + path);
    std::map<std::string, cudaStream_t> streams;
    std::map<std::string, Step> live;
    std::vector<uint32_t> empty_slots;
    auto free = [&](Step step) {
      step.allocates = false;
      steps.push_back(step);
      empty_slots.push_back(step.slot);
    };
    for (std::string line; std::getline(file, line);) {
      std::array<std::string, 6> cells;
      std::istringstream row(line);
      for (auto& cell : cells) std::getline(row, cell, ',');
      const auto& [thread, time, action, pointer, size, stream] = cells;
      if (action == "free") {
        free(live.at(pointer));
        live.erase(pointer);
      } else if (action == "allocate") {
        if (!streams[stream]) check(cudaStreamCreateWithFlags(&streams[stream], cudaStreamNonBlocking));
        if (empty_slots.empty()) empty_slots.push_back(slots++);
        steps.push_back(live[pointer] = Step{std::stoull(size), streams[stream], empty_slots.back(), true});
        empty_slots.pop_back();
      }
    }
    for (const auto& [pointer, step] : live) free(step);
  }
};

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
    check(cudaMallocFromPoolAsync(&block, step.bytes, pool, step.stream));
    return block;
  }
  void free(const Step& step, void* block) { check(cudaFreeAsync(block, step.stream)); }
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

  void* allocate(const Step& step) { return resource.allocate(cuda::stream_ref{step.stream}, step.bytes, 256); }
  void free(const Step& step, void* block) { resource.deallocate(cuda::stream_ref{step.stream}, block, step.bytes, 256); }
};

// PYTORCH_CUDA_ALLOC_CONF picks its mode.
struct Torch {
  Torch(size_t cap, size_t device_bytes) {
    c10::cuda::CUDACachingAllocator::init(1);
    if (cap) c10::cuda::CUDACachingAllocator::setMemoryFraction(double(cap) / device_bytes, 0);
  }
  void* allocate(const Step& step) { return c10::cuda::CUDACachingAllocator::raw_alloc_with_stream(step.bytes, step.stream); }
  void free(const Step&, void* block) { c10::cuda::CUDACachingAllocator::raw_delete(block); }
  size_t peak_reserved() { return c10::cuda::CUDACachingAllocator::getDeviceStats(0).reserved_bytes[0].peak; }
};

struct Timing {
  double first_pass_ms, warm_ns_per_pair;
};

template <class Peer>
Timing time_trace(Peer& peer, const Trace& trace, std::barrier<>& warmed_up) {
  std::vector<void*> blocks(trace.slots);
  auto pass_ns = [&] {
    const auto start = std::chrono::steady_clock::now();
    for (const Step& step : trace.steps) {
      if (step.allocates) blocks[step.slot] = peer.allocate(step);
      else peer.free(step, blocks[step.slot]);
    }
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = pass_ns();
  warmed_up.arrive_and_wait();
  std::array warm{pass_ns(), pass_ns(), pass_ns()};
  std::ranges::sort(warm);
  return {first / 1e6, warm[1] / (trace.steps.size() / 2)};
}

[[noreturn]] void finish(const std::string& json) {
  std::cout << json << std::endl;
  std::_Exit(0);
}

template <class Peer>
[[noreturn]] void report(Peer peer, const std::vector<Trace>& traces) {
  std::barrier warmed_up(traces.size());
  std::vector<std::future<Timing>> threads;
  for (const Trace& trace : traces) {
    threads.push_back(std::async(std::launch::async, [&] {
      try {
        check(cudaSetDevice(0));
        return time_trace(peer, trace, warmed_up);
      } catch (const std::exception& error) {
        // pool.py counts only a want of memory as a result, by this message.
        std::cerr << error.what() << std::endl;
        finish("null");
      }
    }));
  }
  std::vector<Timing> timings;
  for (auto& thread : threads) timings.push_back(thread.get());
  std::ranges::sort(timings, {}, &Timing::warm_ns_per_pair);
  const Timing median = timings[timings.size() / 2];
  finish("{\"first_pass_ms\": " + std::to_string(median.first_pass_ms) + ", \"warm_ns_per_pair\": " +
         std::to_string(median.warm_ns_per_pair) + ", \"peak_reserved_bytes\": " + std::to_string(peer.peak_reserved()) + "}");
}

}  // namespace

int main(int argc, char** argv) {
  using namespace rmm::mr;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& name = arguments.at(0);
  const size_t initial = std::stoull(arguments.at(1)), cap = std::stoull(arguments.at(2)) / 256 * 256;
  const std::vector<Trace> traces(arguments.begin() + 3, arguments.end());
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
