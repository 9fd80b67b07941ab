// A pool as a memory resource of Thrust, and of RMM and CCCL 3.1 or later.
#pragma once

#include <cuda_runtime_api.h>
#include <thrust/device_ptr.h>
#include <thrust/mr/allocator.h>
#include <thrust/mr/memory_resource.h>

#include <string>

#if CCCL_VERSION >= 3001000
#include <cuda/memory_resource>
#include <cuda/stream>
#endif

#include "allocator.hpp"
#include "native_streams.hpp"

namespace forebay {

// Copies are the same resource.
class cuda_resource final : public thrust::mr::memory_resource<thrust::device_ptr<void>> {
 public:
  // Calls on `streams` and on the default stream take the pool's fast path.
  explicit cuda_resource(const pool& source, const std::vector<stream>& streams = {})
      : pool_(source), streams_(std::make_shared<const native_streams>(cuda_device_of(source), streams)) {}

  // Thrust names no stream, so its calls act as cudaMalloc and cudaFree do. Those of the result are in the order of
  // `queue` instead, which suits thrust::cuda::par(&resource).on(the same stream).
  cuda_resource ordered_on(const stream& queue) const {
    cuda_resource ordered = *this;
    queue.native();
    ordered.order_ = queue;
    return ordered;
  }

  pointer do_allocate(std::size_t bytes, std::size_t alignment) override {
    return pointer(order_.get() ? allocate_on(order_, bytes, alignment) : allocate_sync(bytes, alignment));
  }
  void do_deallocate(pointer memory, std::size_t bytes, std::size_t alignment) override {
    if (order_.get()) return deallocate_on(order_, memory.get(), alignment);
    deallocate_sync(memory.get(), bytes, alignment);
  }

  void* allocate_sync(std::size_t bytes, std::size_t alignment = usual_alignment) {
    return detail::allocate_now(pool_, bytes, alignment);
  }
  void deallocate_sync(void* memory, std::size_t, std::size_t alignment = usual_alignment) noexcept {
    detail::release_aligned(memory, alignment, forebay_free_now);
  }

#if CCCL_VERSION >= 3001000
  using memory_resource::allocate;
  using memory_resource::deallocate;

  void* allocate(cuda::stream_ref native, std::size_t bytes, std::size_t alignment = usual_alignment) {
    return streams_->with(native.get(), [&](const stream& queue) { return allocate_on(queue, bytes, alignment); });
  }
  void deallocate(cuda::stream_ref native, void* memory, std::size_t bytes,
                  std::size_t alignment = usual_alignment) noexcept {
    try {
      streams_->with(native.get(), [&](const stream& queue) { deallocate_on(queue, memory, alignment); });
    } catch (const std::exception&) {
      deallocate_sync(memory, bytes, alignment);
    }
  }
  friend constexpr void get_property(const cuda_resource&, cuda::mr::device_accessible) noexcept {}
#endif

  bool operator==(const cuda_resource& other) const noexcept { return pool_ == other.pool_; }
  bool operator!=(const cuda_resource& other) const noexcept { return pool_ != other.pool_; }

 private:
  static constexpr std::size_t usual_alignment = 256;

  // The best device is the host where the driver fails, and kernels must not be given its memory.
  static device cuda_device_of(const pool& source) {
    const forebay_pool_info info = source.info();
    const device owner(info.device);
    if (std::string(owner.info().name).rfind("cuda:", 0) != 0 || info.kind == FOREBAY_MEMORY_PAGEABLE) {
      throw error(FOREBAY_ERROR_ARGUMENT, "CUDA kernels cannot address that pool's memory");
    }
    return owner;
  }
  void* allocate_on(const stream& queue, std::size_t bytes, std::size_t alignment) const {
    return detail::allocate_aligned(
        bytes, alignment,
        [&](std::size_t size) { return detail::output<void*>(forebay_alloc_from, pool_.get(), queue.get(), size); },
        [&](void* memory) { return forebay_free(queue.get(), memory); });
  }
  static void deallocate_on(const stream& queue, void* memory, std::size_t alignment) noexcept {
    detail::release_aligned(memory, alignment, [&](void* base) { return forebay_free(queue.get(), base); });
  }

  pool pool_;
  std::shared_ptr<const native_streams> streams_;
  stream order_{static_cast<forebay_stream*>(nullptr)};
};

// As in thrust::device_vector<T, thrust_allocator<T>>(count, &resource).
template <class T>
using thrust_allocator = thrust::mr::allocator<T, cuda_resource>;

}  // namespace forebay
