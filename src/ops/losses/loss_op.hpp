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
  Tensor reduced(Tensor losses, const Tensor& counted = {}) const {
    return narrowed(combined(std::move(losses), counted));
  }
  /// Its two steps: combining the positions, and going back to the input's dtype.
  Tensor combined(Tensor losses, const Tensor& counted = {}) const;
  Tensor narrowed(const Tensor& t) const { return raises() ? t : t.to(input_.dtype()); }

  [[nodiscard]] Reduction reduction() const { return reduction_; }
  [[nodiscard]] bool is_mean() const {
    return reduction_ == Reduction::mean || reduction_ == Reduction::batchmean;
  }

 private:
  const Tensor& input_;
  const Tensor& target_;
  Reduction reduction_;
};

/// Values that do no harm where they count for nothing.
constexpr Range harmless_logits = {-0x1p60, 0x1p60};
constexpr Range harmless_logarithms = {-0x1p60, 0};
constexpr Range harmless_probabilities = {0, 1};

/// `t` with 0 for each value that `is_hidden` and is not `harmless`, so that no check and no
/// derivative meets it. The rest stay, since a weight of 0 has a gradient. An undefined mask hides
/// nothing.
Tensor cleared(const Tensor& t, const Tensor& is_hidden, Range harmless);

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
