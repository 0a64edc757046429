#pragma once

#include "ops/op.hpp"
#include "spool/ops/loss.hpp"

namespace spool::detail {

/// The gate of a loss, which also combines its positions.
class LossOp : public Op {
 public:
  LossOp(const char* name, Location where, const Tensor& input, const Tensor& target,
         Reduction reduction, Arg weight = {}, Arg other_weight = {});

  /// Refuses an input that an open tape recorded as the output of a softmax.
  void require_logits() const;
  /// For a loss of each element by itself.
  void require_same_shape() const;
  void require_not_negative(const char* name, double option) const;

  /// `t` in the type that the loss is computed in: at least float32.
  Tensor widened(const Tensor& t) const { return t.to(arithmetic_type(input_.dtype())); }

  /// The result. `counted`, if defined, says how much each position counts in a mean.
  Tensor reduced(Tensor losses, const Tensor& counted = {}) const;

 private:
  const Tensor& input_;
  const Tensor& target_;
  Reduction reduction_;
};

/// A checked target of the input's shape.
struct SoftTarget {
  /// With one class, or for an input with no dim of classes, `ignored` is a value.
  SoftTarget(const LossOp& op, const Tensor& target, std::int64_t classes,
             std::optional<std::int64_t> ignored);

  Tensor shares;   ///< Widened, and 0 where ignored.
  Tensor counted;  ///< From 0 to 1, in a shape that broadcasts to it. Undefined if all count.
};

/// `miss^gamma`, the factor of a focal loss, with a finite slope at 0.
Tensor focusing(const Tensor& miss, double gamma);

}  // namespace spool::detail
