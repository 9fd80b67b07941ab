// Compares the shapes of Rust's types with C's, for headers.rs. Sign and constness change no call.
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <cstddef>
#include <cstdio>
#include <type_traits>

// At run time, because some numbers are pointers.
#define EXPECT(assertion) if (!assertion) puts(#assertion)

template <class C, size_t SIZE, size_t ALIGN>
constexpr bool has_layout = sizeof(C) == SIZE && alignof(C) == ALIGN;

// Handles and device addresses are integers in Rust.
template <size_t SIZE, size_t ALIGN>
struct Integer {
  template <class C>
  static constexpr bool fits = std::is_scalar_v<C> && !std::is_floating_point_v<C> && has_layout<C, SIZE, ALIGN>;
};

template <size_t SIZE, size_t ALIGN>
struct Float {
  template <class C>
  static constexpr bool fits = std::is_floating_point_v<C> && has_layout<C, SIZE, ALIGN>;
};

template <size_t SIZE, size_t ALIGN>
struct Record {
  template <class C>
  static constexpr bool fits = std::is_class_v<C> && has_layout<C, SIZE, ALIGN>;
};

template <class Target>
struct Pointer {
  // Rust has bytes where C has `void`.
  template <class C>
  using Sized = std::conditional_t<std::is_void_v<C>, char, C>;
  template <class C>
  static constexpr bool fits = std::is_pointer_v<C> && Target::template fits<Sized<std::remove_pointer_t<C>>>;
};

template <class Result, class... Parameters>
struct Signature {
  template <class CResult, class... C>
  static constexpr bool fits(CResult (*)(C...)) {
    if constexpr (sizeof...(C) == sizeof...(Parameters))
      return Result::template fits<CResult> && (Parameters::template fits<C> && ...);
    return false;
  }
};
