#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "spool/dtype.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// Any C++ number, kept exactly. It mixes with tensors on every device.
class Scalar {
 public:
  /// The integer 0.
  constexpr Scalar() = default;

  /// From a `bool` or an integer.
  template <std::integral T>
  constexpr Scalar(T value)
      : integer_(static_cast<std::int64_t>(value)),
        real_(static_cast<double>(value)),
        dtype_(std::is_same_v<T, bool> ? DType::boolean : DType::int64) {}

  /// From a floating-point number.
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), dtype_(DType::float64) {}

  /// `boolean`, `int64` or `float64`.
  [[nodiscard]] constexpr DType dtype() const { return dtype_; }

  /// The value as a `T`, by `static_cast`.
  template <class T>
  [[nodiscard]] constexpr T to() const {
    return dtype_ == DType::float64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  std::int64_t integer_ = 0;
  double real_ = 0;
  DType dtype_ = DType::int64;
};

}  // namespace spool
#pragma GCC visibility pop
