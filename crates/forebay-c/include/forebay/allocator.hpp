// Standard containers in memory that the host can address. As with cudaFreeHost, each free waits for the device.
#pragma once

#include <memory_resource>

#include "stream.hpp"

namespace forebay {
namespace detail {

// `allocate(bytes)` gives memory and `release(pointer)` takes it back. The result may lie inside its allocation.
template <class Allocate, class Release>
void* allocate_aligned(std::size_t bytes, std::size_t alignment, Allocate allocate, Release release) {
  const auto padding = [&](void* pointer) { return -reinterpret_cast<std::uintptr_t>(pointer) & (alignment - 1); };
  void* pointer = allocate(bytes);
  if (alignment == 0 || padding(pointer) == 0) return pointer;
  release(pointer);
  pointer = allocate(bytes + alignment);
  return static_cast<char*>(pointer) + padding(pointer);
}

// Frees a result of allocate_aligned with `release(pointer)`, which gives a status.
template <class Release>
void release_aligned(void* pointer, std::size_t alignment, Release release) noexcept {
  if (release(pointer) != FOREBAY_ERROR_POINTER) return;
  forebay_pointer_info info;
  if (forebay_describe(pointer, &info) != FOREBAY_OK) return;
  if (static_cast<std::size_t>(static_cast<char*>(pointer) - static_cast<char*>(info.base)) < alignment)
    release(info.base);
}

inline void* allocate_now(const pool& source, std::size_t bytes, std::size_t alignment) {
  const auto allocate = [&](std::size_t size) { return output<void*>(forebay_alloc_now, source.get(), size); };
  return allocate_aligned(bytes, alignment, allocate, forebay_free_now);
}

inline const pool& on_host(const pool& source) {
  if (!source.info().is_on_host) throw error(FOREBAY_ERROR_ARGUMENT, "the host cannot address that pool's memory");
  return source;
}

}  // namespace detail

template <class T>
class allocator {
 public:
  using value_type = T;
  using propagate_on_container_copy_assignment = std::true_type;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  // Of the best device's pinned pool.
  allocator() : pool_(pool::find(device(), "pinned")) {}
  allocator(const pool& source) : pool_(detail::on_host(source)) {}
  // Declaring the copy leaves no move, which would empty the allocator of a container that is used again.
  allocator(const allocator&) = default;
  allocator& operator=(const allocator&) = default;
  template <class U>
  allocator(const allocator<U>& other) noexcept : pool_(other.source()) {}

  const pool& source() const noexcept { return pool_; }
  T* allocate(std::size_t count) const {
    if (count > PTRDIFF_MAX / sizeof(T)) throw std::bad_array_new_length();
    return static_cast<T*>(detail::allocate_now(pool_, count * sizeof(T), alignof(T)));
  }
  void deallocate(T* pointer, std::size_t) const noexcept {
    detail::release_aligned(pointer, alignof(T), forebay_free_now);
  }

  template <class U>
  bool operator==(const allocator<U>& other) const noexcept {
    return pool_ == other.source();
  }
  template <class U>
  bool operator!=(const allocator<U>& other) const noexcept {
    return pool_ != other.source();
  }

 private:
  pool pool_;
};

class memory_resource final : public std::pmr::memory_resource {
 public:
  explicit memory_resource(const pool& source) : pool_(detail::on_host(source)) {}

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return detail::allocate_now(pool_, bytes > 0 ? bytes : 1, alignment);
  }
  void do_deallocate(void* pointer, std::size_t, std::size_t alignment) override {
    detail::release_aligned(pointer, alignment, forebay_free_now);
  }
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    const auto* alike = dynamic_cast<const memory_resource*>(&other);
    return alike && alike->pool_ == pool_;
  }

  pool pool_;
};

}  // namespace forebay
