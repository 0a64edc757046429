#include "ops/losses/class_target.hpp"

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/moves/gathering.hpp"
#include "ops/reductions/range.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {

void require_label_shape(const Op& op, const Tensor& input, const Tensor& target) {
  const Shape wanted = without(input.shape(), 1);
  if (target.shape() == wanted) return;
  std::string fix = "give one class number for each position";
  if (target.shape() == without(input.shape(), input.dim() - 1)) {
    fix =
        "classes are dim 1 of input; if yours are last, move them there with permute or transpose";
  } else if (target.dim() == input.dim()) {
    const std::int64_t last = target.shape()[-1];
    const bool has_last_dim = without(target.shape(), target.dim() - 1) == wanted;
    if (without(target.shape(), 1) == wanted && target.shape()[1] == 1) {
      fix = "drop the channel dim with .squeeze(1)";
    } else if (target.dim() == 4 && has_last_dim && (last == 3 || last == 4)) {
      fix = "this looks like a colour mask; map each colour to a class number";
    }
    if (has_last_dim && last == input.shape()[1])
      fix += "; if it is one-hot, move its last dim to dim 1 with permute";
  }
  op.fail<ShapeError>(fmt::format("target is {}, but input {} needs labels of shape {}",
                                  target.shape(), input.shape(), wanted),
                      fix);
}

Tensor is_label(const Tensor& labels, const Tensor& input) {
  const std::int64_t classes = input.shape()[1];
  return labels.unsqueeze(1) ==
         arange(classes, {.device = input.device()}).reshape(only_along(input.dim(), 1, classes));
}

ClassTarget::ClassTarget(const LossOp& op, const Tensor& input, const Tensor& target,
                         const Tensor& weight, std::optional<std::int64_t> ignored) {
  const std::int64_t classes = input.shape()[1];
  const bool is_soft = target.shape() == input.shape();
  if (!is_soft) require_label_shape(op, input, target);
  op.require_vector("weight", weight, classes, "class");
  if (weight.defined()) {
    require_factors("weight", weight);
    this->weight = op.widened(weight);
  }
  if (is_soft) {
    const SoftTarget soft(op, target, classes, ignored);
    shares = soft.shares;
    if (!ignored) return;
    counted = kept = amin(soft.counted, 1);
    if (kept.dtype() == DType::boolean) shares = shares * kept.unsqueeze(1);
    return;
  }
  require_labels(op, {.name = "target",
                      .tensor = target,
                      .classes = classes,
                      .can_ignore = true,
                      .ignored = ignored});
  labels = target;
  if (ignored) counted = kept = target != *ignored;
  if (!weight.defined()) return;
  counted = gathered(this->weight, 0, index().reshape({labels.numel()})).reshape(labels.shape());
  if (ignored) counted *= kept;
  if (op.reduction() != Reduction::mean || counted.numel() == 0) return;
  const Tensor unit = unit_for(amax(counted.detach()));
  counted *= unit;
  this->weight *= unit;
}

Tensor ClassTarget::hidden(bool is_smoothed) const {
  if (is_smoothed || !weight.defined()) return kept.defined() ? (kept == 0).unsqueeze(1) : Tensor();
  if (!shares.defined()) return (counted == 0).unsqueeze(1);
  const Tensor has_weight = (weight != 0).reshape(only_along(shares.dim(), 1, weight.numel()));
  return !any(shares != 0 && has_weight, 1, {.keepdim = true});
}

Tensor ClassTarget::index() const {
  return (kept.defined() ? where(kept, labels, 0) : labels).to(DType::int64);
}

Tensor ClassTarget::weighed(const Tensor& losses) const {
  return weight.defined() ? chain(counted, losses) : losses;
}

Tensor ClassTarget::total(const Tensor& amounts, const Tensor& terms) const {
  const Tensor factors = weight.defined()
                             ? amounts * weight.reshape(only_along(terms.dim(), 1, weight.numel()))
                             : amounts;
  return sum(chain(factors, terms), 1);
}

}  // namespace spool::detail
