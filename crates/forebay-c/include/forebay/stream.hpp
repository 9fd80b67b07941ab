// Devices, pools, streams, events and timers. Each type's get() gives its handle, for the rest of the C interface.
#pragma once

#include <string>
#include <vector>

#include "handle.hpp"

namespace forebay {

class device : public detail::handle<forebay_device> {
 public:
  // By default, the one in FOREBAY_DEVICE or else the best.
  explicit device(const char* name = nullptr) : device(detail::output<forebay_device*>(forebay_device_open, name)) {}
  explicit device(forebay_device* open) noexcept : handle(open) {}

  forebay_device_info info() const { return detail::output<forebay_device_info>(forebay_device_describe, get()); }
  void synchronize() const { check(forebay_device_synchronize(get())); }
  void start_timers() const { check(forebay_timers_start(get())); }
};

class timings : public detail::handle<forebay_timings> {
 public:
  // Waits for the timed work, and stops the device's timers.
  explicit timings(const device& timed) : handle(forebay_timings_destroy, forebay_timers_stop, timed.get()) {}

  std::vector<forebay_timer> timers() const {
    std::vector<forebay_timer> all(detail::output<std::size_t>(forebay_timings_count, get()));
    for (std::size_t index = 0; index < all.size(); ++index) check(forebay_timings_get(get(), index, &all[index]));
    return all;
  }
  std::string table() const { return detail::output<const char*>(forebay_timings_table, get()); }
  void write_timeline(const char* path) const { check(forebay_timings_write_timeline(get(), path)); }
};

class pool : public detail::handle<forebay_pool> {
 public:
  // A new pool.
  pool(const device& owner, const char* name, const forebay_pool_options& options = {})
      : handle(forebay_pool_destroy, forebay_pool_create, owner.get(), name, &options) {}
  // It does not keep the pool alive.
  explicit pool(forebay_pool* borrowed) noexcept : handle(borrowed) {}
  // One that exists, such as "pinned". It does not keep the pool alive.
  static pool find(const device& owner, const char* name = "default") {
    return pool(detail::output<forebay_pool*>(forebay_pool_find, owner.get(), name));
  }

  forebay_pool_info info() const { return detail::output<forebay_pool_info>(forebay_pool_describe, get()); }
  forebay_pool_stats stats() const { return detail::output<forebay_pool_stats>(forebay_pool_read_stats, get()); }
  void reserve(std::uint64_t bytes) const { check(forebay_pool_reserve(get(), bytes)); }
  void trim(std::uint64_t kept_bytes = 0) const { check(forebay_pool_trim(get(), kept_bytes)); }
  void set_limit(std::uint64_t bytes) const { check(forebay_pool_set_limit(get(), bytes)); }
};

class event;

class stream : public detail::handle<forebay_stream> {
 public:
  explicit stream(const device& owner, forebay_priority priority = FOREBAY_PRIORITY_NORMAL)
      : handle(forebay_stream_destroy, forebay_stream_create_with, owner.get(), priority, nullptr) {}
  // One that allocates from `own`.
  explicit stream(const pool& own, forebay_priority priority = FOREBAY_PRIORITY_NORMAL)
      : handle(forebay_stream_destroy, forebay_stream_create_with, own.info().device, priority, own.get()) {}
  // It does not keep the stream alive.
  explicit stream(forebay_stream* borrowed) noexcept : handle(borrowed) {}
  // `native` must outlive the result, its copies and its buffers.
  static stream adopt(const device& owner, void* native) {
    return stream(forebay_stream_destroy, forebay_stream_adopt, owner.get(), native);
  }
  stream fork() const { return stream(forebay_stream_destroy, forebay_stream_fork, get()); }

  device owner() const { return device(detail::output<forebay_device*>(forebay_stream_device, get())); }
  // As in native<cudaStream_t>().
  template <class Native = void*>
  Native native() const {
    return static_cast<Native>(detail::output<void*>(forebay_stream_native, get()));
  }

  void follow(const stream& other) const { check(forebay_stream_follow(get(), other.get())); }
  void wait(const event& earlier) const;
  bool is_idle() const { return detail::output<bool>(forebay_stream_is_idle, get()); }
  void synchronize() const { check(forebay_stream_synchronize(get())); }
  // Declares that work of your own here uses the allocation around `pointer`.
  void use(const void* pointer) const { check(forebay_use_on(get(), pointer)); }

  template <class T>
  void copy(T* to, const T* from, std::size_t count) const {
    static_assert(std::is_trivially_copyable_v<T>);
    check(forebay_copy(get(), to, from, detail::bytes_of(count, sizeof(T))));
  }
  template <class T>
  void fill(T* to, const std::common_type_t<T>& value, std::size_t count) const {
    static_assert(std::is_trivially_copyable_v<T>);
    check(forebay_fill(get(), to, &value, sizeof(T), count));
  }
  void copy_batch(const std::vector<forebay_piece>& pieces) const {
    check(forebay_copy_batch(get(), pieces.data(), pieces.size()));
  }
  // Copies a strided box. Strides count elements, and float and double convert to each other.
  template <class To, class From, std::size_t Rank>
  void copy_shaped(To* to, const std::size_t (&to_strides)[Rank], const From* from,
                   const std::size_t (&from_strides)[Rank], const std::size_t (&extents)[Rank]) const {
    static_assert(std::is_same_v<To, From> ? std::is_trivially_copyable_v<To>
                                           : std::is_floating_point_v<To> && std::is_floating_point_v<From>);
    const forebay_shape shape{Rank, extents, to_strides, from_strides, sizeof(To), sizeof(From)};
    check(forebay_copy_shaped(get(), to, from, &shape));
  }

  // Runs `work()` on another thread, in stream order. An exception from it ends the program.
  template <class Work>
  void callback(Work work) const {
    auto owned = std::make_unique<Work>(std::move(work));
    const auto call = [](void* user) noexcept { (*std::unique_ptr<Work>(static_cast<Work*>(user)))(); };
    check(forebay_stream_callback(get(), call, owned.get()));
    static_cast<void>(owned.release());
  }
  // Names, for timers and profilers, what `work()` queues here.
  template <class Work>
  void step(const char* name, Work&& work) const {
    detail::scoped_work scoped([&](forebay_stream*) { work(); });
    scoped.finish(forebay_step(get(), name, scoped.on_stream, &scoped));
  }

 private:
  template <class Function, class... Arguments>
  stream(forebay_status (*destroy)(forebay_stream*), Function create, Arguments... arguments)
      : handle(destroy, create, arguments...) {}
};

class event : public detail::handle<forebay_event> {
 public:
  // Marks the end of the work queued so far.
  explicit event(const stream& queue, bool is_timed = false)
      : handle(forebay_event_destroy, forebay_event_record, queue.get(), is_timed) {}

  bool is_complete() const { return detail::output<bool>(forebay_event_is_complete, get()); }
  void synchronize() const { check(forebay_event_synchronize(get())); }
  double seconds_since(const event& start) const {
    return detail::output<double>(forebay_event_elapsed, start.get(), get());
  }
};

inline void stream::wait(const event& earlier) const { check(forebay_stream_wait(get(), earlier.get())); }

inline forebay_pointer_info describe(const void* pointer) {
  return detail::output<forebay_pointer_info>(forebay_describe, pointer);
}

}  // namespace forebay
