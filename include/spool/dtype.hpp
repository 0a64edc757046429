#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)
namespace spool {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64
};

/// Whether `dtype` is one of the four floating-point types.
[[nodiscard]] constexpr bool is_floating_point(DType dtype) { return dtype >= DType::float16; }

/// The bytes that one element takes.
[[nodiscard]] constexpr std::size_t element_size(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return 1;
    case DType::float16:
    case DType::bfloat16: return 2;
    case DType::int32:
    case DType::float32: return 4;
    default: return 8;
  }
}

/// The dtype of arithmetic between tensors of `a` and `b`, by PyTorch's rules.
[[nodiscard]] constexpr DType promote_types(DType a, DType b) {
  if (a != b && element_size(a) == 2 && element_size(b) == 2) return DType::float32;
  return a > b ? a : b;
}

/// The enumerator's name, such as "float32".
[[nodiscard]] std::string to_string(DType dtype);

/// A C++ type that a tensor can hold. The 16-bit floats have none: convert them with `to`.
template <class T>
concept Element =
    std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, float> ||
    std::same_as<T, double> || (std::signed_integral<T> && (sizeof(T) == 4 || sizeof(T) == 8));

/// The dtype that stores `T`.
template <Element T>
inline constexpr DType dtype_of = [] {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  if (std::is_signed_v<T>) return sizeof(T) == 4 ? DType::int32 : DType::int64;
  return std::is_same_v<T, bool> ? DType::boolean : DType::uint8;
}();

}  // namespace spool
#pragma GCC visibility pop
