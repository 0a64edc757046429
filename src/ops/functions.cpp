// Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions.

#include <numbers>

#include "ops/elementwise_op.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

/// `1 - x^2`, which does not cancel near 1.
Tensor complement(const Tensor& x) { return (1 - x) * (1 + x); }

Tensor erf_slope(const Tensor& x) { return 2 * std::numbers::inv_sqrtpi * exp(-square(x)); }

/// The gradient of `atan2` for one coordinate, but for its sign. It is 0 at the origin.
Tensor turning(const Tensor& g, const Operand& own, const Operand& other) {
  const Tensor across = like(g, other);
  const Tensor distance = square(like(g, own)) + square(across);
  return chain(g, where(distance == 0, 0, across / distance));
}

}  // namespace

// These derivatives are known from the result, so the input need not be kept.

Tensor sqrt(const TensorArg& input) {
  const ElementwiseOp op("sqrt", input);
  Tensor out = op.apply(formula::Sqrt());
  return op.record(out,
                   rule({out}, [](const Tensor& g, const Tensor& y) { return chain(g, 0.5 / y); }));
}

Tensor rsqrt(const TensorArg& input) {
  const ElementwiseOp op("rsqrt", input);
  Tensor out = op.apply(formula::Rsqrt());
  return op.record(out, rule({out}, [](const Tensor& g, const Tensor& y) {
                     return chain(g, -0.5 * in_arithmetic_type(y) * y * y);
                   }));
}

Tensor exp(const TensorArg& input) {
  const ElementwiseOp op("exp", input);
  Tensor out = op.apply(formula::Exp());
  return op.record(out,
                   rule({out}, [](Tensor g, const Tensor& y) { return chain(std::move(g), y); }));
}

Tensor reciprocal(const TensorArg& input) {
  const Op op("reciprocal", input.where, {{"input", input}});
  return 1 / op.raised(*input.tensor);
}

// clang-format off
Tensor expm1(const TensorArg& input) { return unary("expm1", input, formula::Expm1(), [](const Tensor& x) { return exp(x); }); }
Tensor log(const TensorArg& input)   { return unary("log",   input, formula::Log(),   [](const Tensor& x) { return 1 / x; }); }
Tensor log2(const TensorArg& input)  { return unary("log2",  input, formula::Log2(),  [](const Tensor& x) { return std::numbers::log2e / x; }); }
Tensor log10(const TensorArg& input) { return unary("log10", input, formula::Log10(), [](const Tensor& x) { return std::numbers::log10e / x; }); }
Tensor log1p(const TensorArg& input) { return unary("log1p", input, formula::Log1p(), [](const Tensor& x) { return 1 / (1 + x); }); }
Tensor erf(const TensorArg& input)   { return unary("erf",   input, formula::Erf(),   erf_slope); }
Tensor erfc(const TensorArg& input)  { return unary("erfc",  input, formula::Erfc(),  [](const Tensor& x) { return -erf_slope(x); }); }
Tensor sin(const TensorArg& input)   { return unary("sin",   input, formula::Sin(),   [](const Tensor& x) { return cos(x); }); }
Tensor cos(const TensorArg& input)   { return unary("cos",   input, formula::Cos(),   [](const Tensor& x) { return -sin(x); }); }
Tensor tan(const TensorArg& input)   { return unary("tan",   input, formula::Tan(),   [](const Tensor& x) { return 1 / square(cos(x)); }); }
Tensor asin(const TensorArg& input)  { return unary("asin",  input, formula::Asin(),  [](const Tensor& x) { return rsqrt(complement(x)); }); }
Tensor acos(const TensorArg& input)  { return unary("acos",  input, formula::Acos(),  [](const Tensor& x) { return -rsqrt(complement(x)); }); }
Tensor atan(const TensorArg& input)  { return unary("atan",  input, formula::Atan(),  [](const Tensor& x) { return 1 / (1 + square(x)); }); }
Tensor sinh(const TensorArg& input)  { return unary("sinh",  input, formula::Sinh(),  [](const Tensor& x) { return cosh(x); }); }
Tensor cosh(const TensorArg& input)  { return unary("cosh",  input, formula::Cosh(),  [](const Tensor& x) { return sinh(x); }); }
Tensor asinh(const TensorArg& input) { return unary("asinh", input, formula::Asinh(), [](const Tensor& x) { return rsqrt(1 + square(x)); }); }
Tensor acosh(const TensorArg& input) { return unary("acosh", input, formula::Acosh(), [](const Tensor& x) { return rsqrt((x - 1) * (x + 1)); }); }
Tensor atanh(const TensorArg& input) { return unary("atanh", input, formula::Atanh(), [](const Tensor& x) { return 1 / complement(x); }); }
// clang-format on

Tensor atan2(const Operand& input, const Operand& other) {
  const ElementwiseOp op("atan2", {"input", input}, {"other", other});
  Tensor out = op.apply_keeping_operands(formula::Atan2());
  return op.record(out, rule({input, other}, turning),
                   rule({other, input}, [](const Tensor& g, const Operand& x, const Operand& y) {
                     return -turning(g, x, y);
                   }));
}

}  // namespace spool
