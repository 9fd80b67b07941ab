// Memory that is owned: buffers and mirrors.
#pragma once

#include <vector>

#include "stream.hpp"

namespace forebay {

// Elements of arbitrary value, which are allocated and freed in the order of one stream.
template <class T>
class buffer {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 16, "a pool may align to just 16 bytes");

 public:
  buffer() noexcept : stream_(static_cast<forebay_stream*>(nullptr)) {}
  buffer(const stream& queue, std::size_t count)
      : stream_(queue), data_(detail::output<void*>(forebay_alloc, queue.get(), bytes(count))), size_(count) {}
  buffer(const pool& source, const stream& queue, std::size_t count)
      : stream_(queue),
        data_(detail::output<void*>(forebay_alloc_from, source.get(), queue.get(), bytes(count))),
        size_(count) {}
  // Uploads `values`.
  template <class Allocator>
  buffer(const stream& queue, const std::vector<T, Allocator>& values) : buffer(queue, values.size()) {
    queue.copy(data(), values.data(), size_);
  }
  buffer(buffer&& other) noexcept : buffer() { swap(other); }
  buffer& operator=(buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~buffer() {
    // A borrowed stream may be gone by now.
    if (data_ && forebay_free(stream_.get(), data_) == FOREBAY_ERROR_HANDLE) forebay_free_now(data_);
  }

  T* data() noexcept { return static_cast<T*>(data_); }
  const T* data() const noexcept { return static_cast<const T*>(data_); }
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }

  // Keeps the elements that fit.
  void resize(std::size_t count) {
    check(forebay_resize(stream_.get(), &data_, bytes(count)));
    size_ = count;
  }
  // Waits for the elements, and returns them.
  std::vector<T> download() const {
    std::vector<T> values(size_);
    if (size_ > 0) stream_.copy(values.data(), data(), size_);
    return values;
  }

 private:
  static std::size_t bytes(std::size_t count) noexcept { return detail::bytes_of(count, sizeof(T)); }
  void swap(buffer& other) noexcept {
    std::swap(stream_, other.stream_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  stream stream_;
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

// The same elements on the host and on the device. A pointer to either side is good until the next call.
template <class T>
class mirror : public detail::handle<forebay_mirror> {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 16);

 public:
  mirror(const stream& queue, std::size_t count, forebay_role role = FOREBAY_ROLE_BOTH)
      : handle(forebay_mirror_destroy, forebay_mirror_create, queue.get(), role, detail::bytes_of(count, sizeof(T))),
        size_(count) {}

  std::size_t size() const noexcept { return size_; }
  const T* read(const stream& queue, forebay_location side) { return access(forebay_mirror_read, queue, side); }
  T* overwrite(const stream& queue, forebay_location side) { return access(forebay_mirror_overwrite, queue, side); }
  T* update(const stream& queue, forebay_location side) { return update(queue, side, 0, size_); }
  // To change `count` elements from `first` on. The pointer is still that of element zero.
  T* update(const stream& queue, forebay_location side, std::size_t first, std::size_t count) {
    return access(forebay_mirror_update, queue, side, detail::bytes_of(first, sizeof(T)),
                  detail::bytes_of(count, sizeof(T)));
  }

 private:
  template <class Function, class... Rest>
  T* access(Function function, const stream& queue, Rest... rest) {
    return static_cast<T*>(detail::output<void*>(function, get(), queue.get(), rest...));
  }

  std::size_t size_;
};

}  // namespace forebay
