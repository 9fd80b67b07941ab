// Errors, and the ownership of C's handles.
#pragma once

#include <forebay.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace forebay {

// What a failed call throws, unless memory has run out.
class error : public std::runtime_error {
 public:
  error(forebay_status status, const char* message) : std::runtime_error(message), status_(status) {}
  forebay_status status() const noexcept { return status_; }

 private:
  forebay_status status_;
};

class out_of_memory : public std::bad_alloc {
 public:
  explicit out_of_memory(const char* message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

// Throws for the status of a C call.
inline void check(forebay_status status) {
  if (status == FOREBAY_OK) return;
  if (status == FOREBAY_ERROR_OUT_OF_MEMORY) throw out_of_memory(forebay_last_error());
  throw error(status, forebay_last_error());
}

namespace detail {

// Calls a C function whose last parameter is the place for its result.
template <class Result, class Function, class... Arguments>
Result output(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// A size that overflows becomes one that every call refuses.
constexpr std::size_t bytes_of(std::size_t count, std::size_t element_bytes) noexcept {
  return element_bytes != 0 && count > SIZE_MAX / element_bytes ? SIZE_MAX : count * element_bytes;
}

// Copies share the object, and the last one destroys it.
template <class Object>
class handle {
 public:
  Object* get() const noexcept { return shared_.get(); }
  friend bool operator==(const handle& a, const handle& b) noexcept { return a.get() == b.get(); }
  friend bool operator!=(const handle& a, const handle& b) noexcept { return !(a == b); }

 protected:
  handle() = default;
  explicit handle(Object* borrowed) noexcept : shared_(std::shared_ptr<void>(), borrowed) {}

  template <class Function, class... Arguments>
  handle(forebay_status (*destroy)(Object*), Function create, Arguments... arguments)
      : shared_(output<Object*>(create, arguments...), destroy) {}

 private:
  std::shared_ptr<Object> shared_;
};

// Carries a C++ callable through a C call that runs it before returning, and its exception back out.
template <class Work>
class scoped_work {
 public:
  explicit scoped_work(Work work) : work_(std::move(work)) {}

  template <class... Handles>
  static forebay_status call(Handles... handles, void* self) noexcept {
    try {
      static_cast<scoped_work*>(self)->work_(handles...);
      return FOREBAY_OK;
    } catch (...) {
      static_cast<scoped_work*>(self)->thrown_ = std::current_exception();
      return FOREBAY_ERROR_CALLBACK;
    }
  }

  static forebay_status on_stream(forebay_stream* queue, void* self) noexcept {
    return call<forebay_stream*>(queue, self);
  }

  static forebay_status in_scope(forebay_scope* memory, forebay_stream* queue, void* self) noexcept {
    return call<forebay_scope*, forebay_stream*>(memory, queue, self);
  }

  const std::exception_ptr& thrown() const noexcept { return thrown_; }

  void finish(forebay_status status) const {
    if (thrown_) std::rethrow_exception(thrown_);
    check(status);
  }

 private:
  Work work_;
  std::exception_ptr thrown_;
};

}  // namespace detail
}  // namespace forebay
