// PyTorch's allocator interface over Forebay's calls in src/torch.rs. It translates, and decides nothing.
// torch.py compiles it against the installed PyTorch, because that interface changes between versions.

#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <algorithm>
#include <cstdio>

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

enum class Status : int { done, out_of_memory, failed };
struct Stream { void* handle; bool is_lasting; };
struct PoolId { uint64_t first, second; };
struct Level { uint64_t current, peak, added, removed; };
struct Stats { Level blocks, requested, allocated; uint64_t failures, reserved, peak_reserved, driver_allocations; };
struct Block { void* address; uint64_t bytes; void* stream; PoolId pool; int device; };

extern "C" {
const char* forebay_torch_error();
Status forebay_torch_allocate(int device, Stream, const PoolId*, uint64_t bytes, void** address);
Status forebay_torch_free(void* address, Stream (*current)(int), int* device, uint64_t* bytes);
Status forebay_torch_record(void* address, int device, Stream);
Status forebay_torch_trim();
void forebay_torch_stats(int device, Stats*);
void forebay_torch_reset_peaks(int device);
void forebay_torch_reset_sums(int device);
Status forebay_torch_set_fraction(int device, double);
double forebay_torch_fraction(int device);
Status forebay_torch_largest(int device, uint64_t* bytes);
Status forebay_torch_admit_peer(int owner, int peer);
Status forebay_torch_hold(int device, const PoolId&);
void forebay_torch_release(int device, const PoolId&);
uint32_t forebay_torch_holders(int device, const PoolId&);
Status forebay_torch_begin_capture(int device, const PoolId&);
Status forebay_torch_end_capture(int device, const PoolId&);
Status forebay_torch_checkpoint(int device, const PoolId&, void** checkpoint);
void forebay_torch_drop_checkpoint(void* checkpoint);
Status forebay_torch_restore(int device, void* checkpoint, void* list, void (*add)(void*, void* address, bool is_live));
void forebay_torch_blocks(void* list, void (*add)(void*, const Block&));
}

namespace {

void check(Status status) { TORCH_CHECK(status == Status::done, "Forebay: ", forebay_torch_error()); }

[[noreturn]] void refuse(const char* what) {
  C10_THROW_ERROR(NotImplementedError, c10::str("Forebay's allocator does not support ", what));
}

PoolId id_of(MempoolId_t pool) { return {pool.first, pool.second}; }

// PyTorch never destroys its own streams. The id of one that it was lent is that stream's handle.
Stream describe(c10::cuda::CUDAStream stream) {
  const cudaStream_t handle = stream.stream();
  return {handle, handle == nullptr || stream.id() != reinterpret_cast<c10::StreamId>(handle)};
}

Stream current_stream(int device) { return describe(c10::cuda::getCurrentCUDAStream(device)); }

Stats stats_of(int device) {
  Stats stats;
  forebay_torch_stats(device, &stats);
  return stats;
}

std::vector<Block> live_blocks() {
  std::vector<Block> blocks;
  forebay_torch_blocks(&blocks, [](void* list, const Block& block) { static_cast<std::vector<Block>*>(list)->push_back(block); });
  return blocks;
}

void tell_profiler(void* address, int64_t bytes, int device) {
  if (!c10::memoryProfilingEnabled()) return;
  const Stats stats = stats_of(device);
  c10::reportMemoryUsageToProfiler(address, bytes, stats.allocated.current, stats.reserved, {c10::kCUDA, DeviceIndex(device)});
}

Status release(void* address) {
  int device = 0;
  uint64_t bytes = 0;
  const Status status = address ? forebay_torch_free(address, current_stream, &device, &bytes) : Status::done;
  if (bytes > 0) tell_profiler(address, -int64_t(bytes), device);
  return status;
}

// It runs in destructors, which cannot throw.
void delete_block(void* address) {
  if (release(address) != Status::done) std::fprintf(stderr, "Forebay: %s\n", forebay_torch_error());
}

struct Checkpoint : caching::AllocatorState {
  void* handle = nullptr;
  ~Checkpoint() override { if (handle) forebay_torch_drop_checkpoint(handle); }
};

// The base class refuses what a later PyTorch adds.
class Allocator : public torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator {
  struct Route { DeviceIndex device; MempoolId_t pool; std::function<bool(cudaStream_t)> wants; };

  caching::CUDAAllocator* const native_;
  std::mutex lock_;
  std::vector<Route> routes_;
  std::atomic<bool> has_routes_{false};
  std::vector<caching::OutOfMemoryObserver> observers_;

  std::optional<PoolId> route(DeviceIndex device, cudaStream_t stream) {
    if (!has_routes_) return std::nullopt;
    const std::lock_guard<std::mutex> guard(lock_);
    const auto wants = [&](const Route& route) { return route.device == device && route.wants(stream); };
    const auto latest = std::find_if(routes_.rbegin(), routes_.rend(), wants);
    return latest == routes_.rend() ? std::nullopt : std::optional(id_of(latest->pool));
  }

  void* place(size_t bytes, DeviceIndex device, Stream stream) {
    const auto pool = route(device, static_cast<cudaStream_t>(stream.handle));
    void* address = nullptr;
    const Status status = forebay_torch_allocate(device, stream, pool ? &*pool : nullptr, bytes, &address);
    if (status == Status::out_of_memory) {
      // Training libraries look for these first words.
      const std::string message = c10::str("CUDA out of memory. Forebay is ", forebay_torch_error());
      const auto [free, total] = getMemoryInfo(device);
      const Stats stats = stats_of(device);
      c10::reportOutOfMemoryToProfiler(bytes, stats.allocated.current, stats.reserved, {c10::kCUDA, device});
      for (const auto& observer : (std::lock_guard<std::mutex>(lock_), std::vector(observers_))) observer(device, bytes, total, free);
      C10_THROW_ERROR(OutOfMemoryError, message);
    }
    check(status);
    if (address) tell_profiler(address, bytes, device);
    return address;
  }

 public:
  explicit Allocator(caching::CUDAAllocator* native) : CUDAPluggableAllocator(nullptr, nullptr), native_(native) {}

  std::string name() override { return "forebay"; }

  c10::DataPtr allocate(size_t bytes) override {
    const DeviceIndex device = c10::cuda::current_device();
    void* address = place(bytes, device, current_stream(device));
    return {address, address, delete_block, {c10::kCUDA, device}};
  }
  c10::DeleterFnPtr raw_deleter() const override { return delete_block; }
  void* raw_alloc(size_t bytes) override { return allocate(bytes).release_context(); }
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    return place(bytes, c10::cuda::current_device(), {stream, false});
  }
  void raw_delete(void* address) override { check(release(address)); }

  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    // Other memory has its own owner, and an empty tensor has none.
    if (!data.get() || data.get_deleter() != delete_block) return;
    if (stream.device() != data.device()) refuse("record_stream with a stream of another device");
    check(forebay_torch_record(data.get(), stream.device_index(), describe(stream)));
  }

  void emptyCache(MempoolId_t) override { check(forebay_torch_trim()); }
  void setMemoryFraction(double fraction, DeviceIndex device) override { check(forebay_torch_set_fraction(device, fraction)); }
  double getMemoryFraction(DeviceIndex device) override { return forebay_torch_fraction(device); }
  void cacheInfo(DeviceIndex device, size_t* largest) override { check(forebay_torch_largest(device, largest)); }
  void enable(bool is_on) override { if (!is_on) refuse("being switched off"); }

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    const Stats stats = stats_of(device);
    const auto set = [](c10::CachingAllocator::StatArray& array, Level level) {
      array[0] = {int64_t(level.current), int64_t(level.peak), int64_t(level.added), int64_t(level.removed)};
    };
    caching::DeviceStats result;
    set(result.allocation, stats.blocks), set(result.active, stats.blocks), set(result.requested_bytes, stats.requested);
    set(result.allocated_bytes, stats.allocated), set(result.active_bytes, stats.allocated);
    set(result.reserved_bytes, {stats.reserved, stats.peak_reserved, 0, 0});
    result.num_ooms = stats.failures, result.num_device_alloc = stats.driver_allocations, result.max_split_size = -1;
    return result;
  }
  void resetPeakStats(DeviceIndex device) override { forebay_torch_reset_peaks(device); }
  void resetAccumulatedStats(DeviceIndex device) override { forebay_torch_reset_sums(device); }

  // Pages move between blocks, so there are no segments. Each live block is shown as one.
  caching::SnapshotInfo snapshot(MempoolId_t pool, bool) override {
    caching::SnapshotInfo result{};
    for (const Block& block : live_blocks()) {
      const MempoolId_t owner{block.pool.first, block.pool.second};
      if (pool != MempoolId_t{0, 0} && pool != owner) continue;
      auto& segment = result.segments.emplace_back();
      auto& whole = segment.blocks.emplace_back();
      segment.device = block.device, segment.address = size_t(block.address), segment.stream = block.stream;
      segment.owner_private_pool_id = owner, segment.is_large = whole.allocated = whole.active = true;
      segment.total_size = segment.requested_size = segment.allocated_size = segment.active_size = block.bytes;
      whole.size = whole.requested_size = block.bytes;
    }
    return result;
  }
  bool isHistoryEnabled() override { return false; }
  void recordHistory(bool is_on, caching::CreateContextFn, size_t, caching::RecordContext, bool, const std::vector<std::string>&) override {
    if (is_on) refuse("PyTorch's memory history");
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    const std::lock_guard<std::mutex> guard(lock_);
    observers_.push_back(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override { refuse("registering its memory with NCCL"); }

  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, std::function<bool(cudaStream_t)> wants) override {
    check(forebay_torch_begin_capture(device, id_of(pool)));
    const std::lock_guard<std::mutex> guard(lock_);
    routes_.push_back({device, pool, std::move(wants)});
    has_routes_ = true;
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
    check(forebay_torch_end_capture(device, id_of(pool)));
    const std::lock_guard<std::mutex> guard(lock_);
    const auto is_it = [&](const Route& route) { return route.device == device && route.pool == pool; };
    routes_.erase(std::find_if(routes_.rbegin(), routes_.rend(), is_it).base() - 1);
    has_routes_ = !routes_.empty();
  }
  void releasePool(DeviceIndex device, MempoolId_t pool) override { forebay_torch_release(device, id_of(pool)); }
  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override { return forebay_torch_holders(device, id_of(pool)); }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool, std::shared_ptr<caching::CUDAAllocator> allocator) override {
    if (allocator) refuse("a MemPool with an allocator of its own");
    check(forebay_torch_hold(device, id_of(pool)));
  }
  void setUseOnOOM(DeviceIndex, MempoolId_t, bool is_on) override { if (is_on) refuse("a MemPool with use_on_oom"); }
  void setNoSplit(DeviceIndex, MempoolId_t) override { refuse("a MemPool with no_split"); }

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool, const std::unordered_set<void*>& expected) override {
    std::unordered_set<void*> live;
    for (const Block& block : live_blocks())
      if (block.device == device && pool == MempoolId_t{block.pool.first, block.pool.second}) live.insert(block.address);
    return live == expected;
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t pool) override {
    auto checkpoint = std::make_shared<Checkpoint>();
    check(forebay_torch_checkpoint(device, id_of(pool), &checkpoint->handle));
    return checkpoint;
  }
  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    struct Changes { caching::CheckpointDelta delta; DeviceIndex device; } changes{{}, device};
    const auto add = [](void* list, void* address, bool is_live) {
      auto& [delta, device] = *static_cast<Changes*>(list);
      if (is_live) delta.dataptrs_allocd.emplace_back(address, address, delete_block, c10::Device(c10::kCUDA, device));
      else delta.ptrs_freed.push_back(address);
    };
    check(forebay_torch_restore(device, dynamic_cast<Checkpoint&>(*state).handle, &changes, add));
    return std::move(changes.delta);
  }

  void enablePeerAccess(DeviceIndex user, DeviceIndex owner) override {
    CUDAPluggableAllocator::enablePeerAccess(user, owner);
    check(forebay_torch_admit_peer(owner, user));
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes, cudaStream_t stream, bool are_peers) override {
    if (are_peers || to_device == from_device) return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }

  caching::ShareableHandle shareIpcHandle(void*) override { refuse("sending a CUDA tensor to another process; send it from the CPU"); }
  void* getBaseAllocation(void*, size_t*) override { refuse("sending a CUDA tensor to another process; send it from the CPU"); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return native_->getIpcDevPtr(std::move(handle)); }
};

}  // namespace

// Returns false if PyTorch has begun to use another allocator. Tensors can outlive static objects, so it is never deleted.
extern "C" __attribute__((visibility("default"))) bool forebay_torch_install() {
  caching::CUDAAllocator* const native = caching::allocator.load();
  if (native->initialized()) return false;
  auto* const allocator = new Allocator(native);
  caching::allocator.store(allocator);
  c10::SetAllocator(c10::kCUDA, allocator);
  return true;
}
