// Kernels and graphs.
#pragma once

#include <array>
#include <vector>

#include "buffer.hpp"

namespace forebay {

class kernel_module : public detail::handle<forebay_module> {
 public:
  kernel_module(const device& target, const forebay_source& source)
      : handle(forebay_module_destroy, forebay_module_compile, target.get(), &source) {}
  kernel_module(const device& target, const char* name, const char* text)
      : kernel_module(target, forebay_source{{name, text}, nullptr, 0, nullptr, 0}) {}
  // Loads what a compiler made ahead of time.
  kernel_module(const device& target, const char* name, const void* binary, std::size_t bytes)
      : handle(forebay_module_destroy, forebay_module_load, target.get(), name, binary, bytes) {}
};

namespace detail {

template <class T>
forebay_argument argument_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>, "a kernel takes its values as bytes");
  if constexpr (std::is_same_v<T, forebay_argument>) {
    return value;
  } else if constexpr (std::is_pointer_v<T>) {
    return {std::is_const_v<std::remove_pointer_t<T>> ? forebay_argument_kind{FOREBAY_ARGUMENT_READ}
                                                      : forebay_argument_kind{FOREBAY_ARGUMENT_WRITE},
            value, 0};
  } else {
    return {FOREBAY_ARGUMENT_VALUE, &value, sizeof(T)};
  }
}

}  // namespace detail

class kernel : public detail::handle<forebay_kernel> {
 public:
  kernel(const kernel_module& code, const char* name)
      : handle(forebay_kernel_destroy, forebay_kernel_create, code.get(), name) {}

  // A pointer is Forebay's memory, which is written unless it is to const. A forebay_argument is taken as it is,
  // and anything else is a value.
  template <class... Arguments>
  void launch(const stream& queue, const forebay_grid& grid, const Arguments&... arguments) const {
    const std::array<forebay_argument, sizeof...(Arguments)> list{detail::argument_of(arguments)...};
    check(forebay_launch(queue.get(), get(), &grid, list.data(), list.size()));
  }
};

// A thread for each item.
inline forebay_grid items(std::size_t count) noexcept { return {count, {}, {}, 0, false}; }

class graph : public detail::handle<forebay_graph> {
 public:
  // Captures what `work(recorder)` gives to that stream.
  template <class Work>
  graph(const stream& queue, const char* name, Work&& work)
      : handle(forebay_graph_destroy, [&](forebay_graph** captured) {
          detail::scoped_work scoped([&](forebay_stream* recorder) { work(stream(recorder)); });
          scoped.finish(forebay_capture(queue.get(), name, scoped.on_stream, &scoped, captured));
          return FOREBAY_OK;
        }) {}

  void replay(const stream& queue) const { check(forebay_replay(queue.get(), get())); }
};

}  // namespace forebay
