#include "ops/losses/loss_op.hpp"

#include <algorithm>
#include <cmath>

#include "ops/reductions/range.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {

LossOp::LossOp(const char* name, Location where, const Tensor& input, const Tensor& target,
               Reduction reduction, Arg weight, Arg other_weight)
    : Op(name, where, {{"input", input}, {"target", target}, weight, other_weight}),
      input_(input),
      target_(target),
      reduction_(reduction) {
  require_floating("input", input);
}

void LossOp::require_logits() const {
  const std::optional<Location> line = made_by(input_, "softmax");
  if (!line) return;
  fail<ValueError>(
      fmt::format("input is the output of the softmax at {}, but must be logits", describe(*line)),
      fmt::format("remove that softmax; {} applies its own", current_op()));
}

void LossOp::require_same_shape() const {
  if (input_.shape() == target_.shape()) return;
  fail<ShapeError>(fmt::format("input is {} but target is {}", input_.shape(), target_.shape()),
                   "a loss never broadcasts; make them agree with squeeze or unsqueeze");
}

void LossOp::require_not_negative(const char* name, double option) const {
  if (!(option >= 0) || std::isinf(option))
    fail<ValueError>(fmt::format("{} is {}, but must be 0 or more", name, option));
}

Tensor LossOp::combined(Tensor losses, const Tensor& counted) const {
  if (!is_mean()) return reduction_ == Reduction::none ? std::move(losses) : sum(losses);
  if (losses.numel() == 0) {
    fail<ValueError>("the batch is empty, so it has no mean",
                     "skip it, or pass {.reduction = Reduction::sum}");
  }
  const std::int64_t count =
      reduction_ == Reduction::batchmean && losses.dim() > 0 ? losses.size(0) : losses.numel();
  if (reduction_ != Reduction::mean || !counted.defined())
    return divided_sum(losses, {}, static_cast<double>(count));
  // Both sums are divided by a power of two near the count, so that the first fits.
  // An outline takes the count itself, which it can find again at other sizes.
  const double divisor =
      Tracing::is_outlining() ? 4 * static_cast<double>(count) : std::ldexp(4, std::ilogb(count));
  const Tensor total = widened(sum(counted)) / divisor;
  const Tensor is_none = total == 0;
  return where(is_none, 0, divided_sum(losses, {}, divisor)) / where(is_none, 1, total);
}

Tensor cleared(const Tensor& t, const Tensor& is_hidden, Range harmless) {
  if (!is_hidden.defined() || t.dtype() == DType::boolean) return t;
  const double largest = largest_finite(t.dtype());
  const double least = std::max(harmless.least, -largest);
  const double most = std::min(harmless.most, largest);
  if (is_known_within(t, least, most)) return t;
  return where(is_hidden && !(t >= least && t <= most), 0, t);
}

SoftTarget::SoftTarget(const LossOp& op, const Tensor& target, std::int64_t classes,
                       std::optional<std::int64_t> ignored)
    : shares(target) {
  const bool is_class = ignored && classes > 1 && *ignored >= 0 && *ignored < classes;
  if (ignored && !is_class) {
    counted = target != *ignored;
    shares = masked_fill(target, !counted, 0);
  }
  if (shares.dtype() != DType::boolean) {
    require_probabilities("target", shares,
                          classes > 1 ? "a target of the input's shape is one-hot or soft; divide "
                                        "a 0/255 mask by 255, or map colours to class numbers"
                                      : "divide a 0/255 mask by 255, or map -1 to 0");
  }
  shares = op.widened(shares);
  if (ignored && is_class) {
    counted = 1 - shares.slice(1, *ignored, *ignored + 1);
    const Tensor numbers = arange(classes, {.device = op.device()});
    shares = shares * (numbers != *ignored).reshape(only_along(target.dim(), 1, classes));
  }
}

Tensor focusing(const Tensor& miss, double gamma) {
  return pow(maximum(miss, miss.dtype() == DType::float64 ? 1e-300 : 1e-30), gamma);
}

}  // namespace spool::detail
