#include "ops/elementwise/absorbing.hpp"

#include "ops/elementwise/elementwise_op.hpp"

namespace spool::detail {

Tensor absorbing_multiply(const Operand& a, const Operand& b) {
  const ElementwiseOp op("mul", {"a", a}, {"b", b});
  Tensor out = op.apply_keeping_operands(formula::AbsorbingMultiply());
  const auto times = [](Tensor g, const Tensor& other) {
    return absorbing_multiply(std::move(g), other);
  };
  return op.record(out, rule({b}, times), rule({a}, times));
}

}  // namespace spool::detail
