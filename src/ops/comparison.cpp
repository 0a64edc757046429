// Ops that give booleans, and so have no gradients.

#include "ops/elementwise_op.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

template <class Formula>
Tensor compare(const char* name, const Operand& a, const Operand& b) {
  return ElementwiseOp(name, {"a", a}, {"b", b}).apply(Formula());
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
Tensor logical_not(const TensorArg& input) {
  return ElementwiseOp("logical_not", input).apply(formula::Not());
}

Tensor isnan(const TensorArg& input) {
  return ElementwiseOp("isnan", input).apply(formula::IsNan());
}
Tensor isfinite(const TensorArg& input) {
  return ElementwiseOp("isfinite", input).apply(formula::IsFinite());
}

}  // namespace spool
