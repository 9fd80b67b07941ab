// For interfaces that bring a bare cudaStream_t or hipStream_t with each call.
#pragma once

#include <utility>
#include <vector>

#include "stream.hpp"

namespace forebay {

// Such a handle may be destroyed at any time, and a later stream may get the same one. So only the streams that are
// held here are known between calls. Any other is adopted for one call, which is as safe and takes microseconds.
class native_streams {
 public:
  // It also holds the device's default stream, if there is one.
  native_streams(const device& owner, const std::vector<stream>& held) : device_(owner) {
    for (const stream& queue : held) {
      if (queue.owner() != owner) throw error(FOREBAY_ERROR_WRONG_DEVICE, "a stream belongs to another device");
      // Each thread's default stream has the same handle.
      if (queue.native() != per_thread()) held_.emplace_back(queue.native(), queue);
    }
    try {
      held_.emplace_back(nullptr, stream::adopt(owner, nullptr));
      has_default_ = true;
    } catch (const error& refusal) {
      if (refusal.status() != FOREBAY_ERROR_DRIVER) throw;
    }
  }

  bool has_default() const noexcept { return has_default_; }

  // Returns `work(stream)`.
  template <class Work>
  auto with(void* native, Work work) const {
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
    if (!native) native = per_thread();
#endif
    for (const auto& [known, queue] : held_) {
      if (known == native) return work(queue);
    }
    return work(stream::adopt(device_, native));
  }

 private:
  static void* per_thread() noexcept { return reinterpret_cast<void*>(std::uintptr_t{2}); }

  device device_;
  std::vector<std::pair<void*, stream>> held_;
  bool has_default_ = false;
};

}  // namespace forebay
