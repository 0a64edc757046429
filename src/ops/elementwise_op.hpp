#pragma once

#include <array>
#include <cstdint>

#include "ops/op.hpp"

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
  template <class Formula>
  Tensor apply(Formula formula) const {
    return run(formula, Formula::kind, true);
  }

  /// Runs the formula for an op whose rules use its operands.
  template <class Formula>
  Tensor apply_keeping_operands(Formula formula) const {
    return run(formula, Formula::kind, !is_recorded());
  }

 private:
  void broadcast(std::initializer_list<Named> operands);
  Tensor run(const formula::Any& formula, formula::Kind kind, bool may_reuse) const;

  std::array<const Argument*, 3> operands_{};
  std::size_t count_ = 0;
  Shape shape_;
  DType dtype_ = DType::boolean;
};

/// `g * derivative`, except that it is exactly 0 wherever `g` is, even if the derivative is
/// infinite or NaN. Its own derivatives are those of a plain product.
Tensor chain(const Operand& g, const Operand& derivative);

}  // namespace spool::detail
