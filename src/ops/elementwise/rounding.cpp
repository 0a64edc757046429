// Whole numbers, and division with a remainder.

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor whole(const char* name, const TensorArg& input, const formula::Any& formula) {
  const ElementwiseOp op(name, input);
  if (!is_floating_point(op.dtype())) return *input.tensor;
  return op.apply(formula, rule(flat));
}

void require_divisible(const ElementwiseOp& op, const Operand& other) {
  op.require_numbers();
  if (!is_floating_point(op.dtype())) require_divisor(op, "other", other);
}

/// A remainder is `input - quotient * other`, in which the quotient is flat.
Tensor rest(const char* name, const Operand& input, const Operand& other,
            const formula::Any& formula) {
  const ElementwiseOp op(name, {"input", input}, {"other", other});
  require_divisible(op, other);
  const auto for_other = [](const Tensor& g, const Operand& a, const Tensor& b,
                            const Tensor& left) {
    // Apart, since their difference may overflow. So may the quotient.
    const Tensor top = like(g, a).detach();
    const Tensor bottom = like(g, b).detach();
    const Tensor slope = round((like(g, left).detach() / bottom) - (top / bottom));
    return where(isinf(slope), chain_quotient(g, -top, bottom), chain(g, slope));
  };
  return op.apply(formula, rule(unchanged), rule<arg0, arg1, result>(for_other));
}

}  // namespace

Tensor floor(const TensorArg& input) { return whole("floor", input, formula::Floor()); }
Tensor ceil(const TensorArg& input) { return whole("ceil", input, formula::Ceil()); }
Tensor trunc(const TensorArg& input) { return whole("trunc", input, formula::Trunc()); }
Tensor round(const TensorArg& input) { return whole("round", input, formula::Round()); }

Tensor floor_divide(const Operand& input, const Operand& other) {
  const ElementwiseOp op("floor_divide", {"input", input}, {"other", other});
  require_divisible(op, other);
  return op.apply(formula::FloorDivide(), rule(flat), rule(flat));
}

Tensor remainder(const Operand& input, const Operand& other) {
  return rest("remainder", input, other, formula::Remainder());
}

Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }

Tensor fmod(const Operand& input, const Operand& other) {
  return rest("fmod", input, other, formula::Fmod());
}

}  // namespace spool
