#pragma once

// Elementwise ops broadcast and promote as in PyTorch, with one exception: a broadcast that grows
// both operands is refused unless their ranks are equal. They follow IEEE and let NaN through.

#include <optional>

#include "spool/operand.hpp"

namespace spool {

/// What `nan_to_num` puts in place of each kind of value.
struct NanToNumOptions {
  double nan = 0;
  /// By default the dtype's largest finite value.
  std::optional<double> posinf = std::nullopt;
  /// By default the dtype's lowest finite value.
  std::optional<double> neginf = std::nullopt;
};

/// @name Arithmetic. Division is always true division, so integers give float32.
/// @{
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const TensorArg& input);
/// @}

/// @name `a += b` is `a = a + b`: it rebinds `a`, and changes no other tensor.
/// @{
Tensor& operator+=(Tensor& a, const Operand& b);
Tensor& operator-=(Tensor& a, const Operand& b);
Tensor& operator*=(Tensor& a, const Operand& b);
Tensor& operator/=(Tensor& a, const Operand& b);
/// @}

/// `input` to the power `exponent`.
Tensor pow(const Operand& input, const Operand& exponent);
/// The smaller of each pair.
Tensor minimum(const Operand& a, const Operand& b);
/// The larger of each pair.
Tensor maximum(const Operand& a, const Operand& b);
/// `input` limited to the range from `min` to `max`. Either may be `{}`, for no limit.
Tensor clamp(const TensorArg& input, std::optional<Scalar> min,
             std::optional<Scalar> max = std::nullopt);
/// `input` where the boolean `condition` holds, and `other` elsewhere.
Tensor where(const TensorArg& condition, const Operand& input, const Operand& other);

/// `input` with numbers in place of NaN and the infinities.
Tensor nan_to_num(const Tensor& input, const NanToNumOptions& options = {},
                  Location where = Location::current());

/// The absolute value.
Tensor abs(const TensorArg& input);
/// -1, 0 or 1.
Tensor sign(const TensorArg& input);
/// `input * input`.
Tensor square(const TensorArg& input);
/// The square root.
Tensor sqrt(const TensorArg& input);
/// `1 / sqrt(input)`.
Tensor rsqrt(const TensorArg& input);
/// e to the power `input`.
Tensor exp(const TensorArg& input);
/// The natural logarithm.
Tensor log(const TensorArg& input);

/// @name Comparisons, which give boolean tensors
/// @{
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
/// @}

/// True where both are not zero.
Tensor logical_and(const Operand& a, const Operand& b);
/// True where either is not zero.
Tensor logical_or(const Operand& a, const Operand& b);
/// True where `input` is zero.
Tensor logical_not(const TensorArg& input);
/// True where `input` is NaN.
Tensor isnan(const TensorArg& input);
/// True where `input` is neither NaN nor infinite.
Tensor isfinite(const TensorArg& input);

}  // namespace spool
