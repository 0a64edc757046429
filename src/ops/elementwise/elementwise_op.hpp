#pragma once

#include <array>
#include <cstdint>

#include "ops/op.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {

/// The gate of an elementwise op, which also broadcasts, promotes, and reuses an rvalue's buffer.
class ElementwiseOp : public Op {
 public:
  struct Named {
    const char* name;
    const Argument& argument;
  };

  ElementwiseOp(const char* name, const Argument& input);
  ElementwiseOp(const char* name, Named a, Named b);
  ElementwiseOp(const char* name, Named a, Named b, Named c);

  /// The dtype that the operands promote to.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// Refuses operands that are all boolean.
  void require_numbers() const;

  /// Runs the formula. The result may take an rvalue operand's buffer, so the op's rules may use
  /// only the result.
  Tensor apply(const formula::Any& formula) const { return run(formula, true); }
  /// Runs the formula for an op whose rules use its operands.
  Tensor apply_keeping_operands(const formula::Any& formula) const {
    return run(formula, !is_recorded());
  }

 private:
  void broadcast(std::initializer_list<Named> operands);
  Tensor run(const formula::Any& formula, bool may_reuse) const;

  std::array<const Argument*, 3> operands_{};
  std::size_t count_ = 0;
  Shape shape_;
  DType dtype_ = DType::boolean;
};

/// `g * derivative`, except that it is exactly 0 wherever either is, even if the other is infinite
/// or NaN. So it is in its own derivatives.
Tensor chain(const Operand& g, const Operand& derivative);
/// The same for the derivatives `a * b` and `a / b`, which themselves need not be in range.
Tensor chain_product(const Operand& g, const Operand& a, const Operand& b);
Tensor chain_quotient(const Operand& g, const Operand& a, const Operand& b);

/// A whole op of one operand, whose derivative is `slope(input)`. That is given at least float32.
Tensor unary(const char* name, const TensorArg& input, const formula::Any& formula,
             Tensor (*slope)(const Tensor& x));

/// A saved operand as a tensor, in the type that arithmetic on the gradient `g` is done in.
Tensor like(const Tensor& g, const Operand& operand);

/// The rule of a step function.
inline constexpr auto flat = [](const Tensor& g) { return zeros_like(g); };

}  // namespace spool::detail
