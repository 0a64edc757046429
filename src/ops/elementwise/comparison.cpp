// Ops that give booleans, and so have no gradients.

#include "autograd/numerics.hpp"
#include "ops/elementwise/elementwise_op.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

template <class Formula>
Tensor compare(const char* name, const Operand& a, const Operand& b) {
  return ElementwiseOp(name, {"a", a}, {"b", b}).apply(Formula());
}

/// On integers these operators would work bit by bit in C++ and in PyTorch, so they are refused.
Tensor on_booleans(const ElementwiseOp& op, const formula::Any& formula) {
  if (op.dtype() != DType::boolean) {
    op.fail<DTypeError>(fmt::format("this operator is for booleans, not {}", op.dtype()),
                        "compare first, as in (a != 0) & (b != 0)");
  }
  return op.apply(formula);
}

}  // namespace

Tensor operator==(const Operand& a, const Operand& b) {
  return compare<formula::Equal>("eq", a, b);
}
Tensor operator!=(const Operand& a, const Operand& b) {
  return compare<formula::NotEqual>("ne", a, b);
}
Tensor operator<(const Operand& a, const Operand& b) { return compare<formula::Less>("lt", a, b); }
Tensor operator<=(const Operand& a, const Operand& b) {
  return compare<formula::LessEqual>("le", a, b);
}
Tensor operator>(const Operand& a, const Operand& b) {
  return compare<formula::Greater>("gt", a, b);
}
Tensor operator>=(const Operand& a, const Operand& b) {
  return compare<formula::GreaterEqual>("ge", a, b);
}

Tensor logical_and(const Operand& a, const Operand& b) {
  return compare<formula::And>("logical_and", a, b);
}
Tensor logical_or(const Operand& a, const Operand& b) {
  return compare<formula::Or>("logical_or", a, b);
}
Tensor logical_xor(const Operand& a, const Operand& b) {
  return compare<formula::Xor>("logical_xor", a, b);
}
Tensor logical_not(const TensorArg& input) {
  return ElementwiseOp("logical_not", input).apply(formula::Not());
}

Tensor operator&&(const Operand& a, const Operand& b) { return logical_and(a, b); }
Tensor operator||(const Operand& a, const Operand& b) { return logical_or(a, b); }
Tensor operator!(const TensorArg& input) { return logical_not(input); }

Tensor operator&(const Operand& a, const Operand& b) {
  return on_booleans({"and", {"a", a}, {"b", b}}, formula::And());
}
Tensor operator|(const Operand& a, const Operand& b) {
  return on_booleans({"or", {"a", a}, {"b", b}}, formula::Or());
}
Tensor operator^(const Operand& a, const Operand& b) {
  return on_booleans({"xor", {"a", a}, {"b", b}}, formula::Xor());
}
Tensor operator~(const TensorArg& input) { return on_booleans({"not", input}, formula::Not()); }

Tensor isnan(const TensorArg& input) {
  return ElementwiseOp("isnan", input).apply(formula::IsNan());
}
Tensor isfinite(const TensorArg& input) {
  return ElementwiseOp("isfinite", input).apply(formula::IsFinite());
}

Tensor isinf(const Tensor& input, Location where) {
  const Op op("isinf", where, {{"input", input}});
  return !(isfinite(input) || isnan(input));
}

Tensor isclose(const Tensor& input, const Tensor& other, const CloseOptions& options,
               Location where) {
  const Op op("isclose", where, {{"input", input}, {"other", other}});
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    op.fail<ValueError>(fmt::format("rtol is {} and atol is {}, but neither may be negative",
                                    options.rtol, options.atol));
  }
  Tensor close = input == other;
  if (options.equal_nan) close = close || (isnan(input) && isnan(other));
  const NumericsPause pause;  // Two infinities differ by NaN.
  const Tensor a = input.detach().to(DType::float64);
  const Tensor b = other.detach().to(DType::float64);
  const Tensor distance = abs(a - b);
  return close || (isfinite(distance) && distance <= options.atol + (options.rtol * abs(b)));
}

bool allclose(const Tensor& input, const Tensor& other, const CloseOptions& options,
              Location where) {
  const Call call("allclose", where);
  return all(isclose(input, other, options)).item<bool>();
}

}  // namespace spool
