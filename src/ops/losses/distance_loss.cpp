// Losses that measure how far each element is from its target.

#include <cmath>

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/losses/loss_op.hpp"
#include "ops/reductions/range.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

/// The loss whose terms are `terms(input - target, 1)`. Given `scale` times the difference, and
/// `scale`, they must be `scale^degree` times as large: a mean may fit though a term does not.
template <class Terms>
Tensor distance_loss(const LossOp& op, const Tensor& input, const Tensor& target, int degree,
                     const Terms& terms) {
  op.require_same_shape();
  const Tensor x = op.widened(input);
  const Tensor t = op.widened(target);
  const Tensor plain = op.combined(terms(x - t, 1));
  if (!op.is_mean() || is_known_finite(plain)) return op.narrowed(plain);
  const double scale = Tracing::is_outlining() ? 0.25 / std::sqrt(x.numel())
                                               : std::ldexp(0.5, -std::ilogb(x.numel()) / 2);
  const Tensor scaled = op.combined(terms((x * scale) - (t * scale), scale));
  return op.narrowed(where(isfinite(plain), plain, scaled / std::pow(scale, degree)));
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options,
                Location where) {
  const LossOp op("mse_loss", where, input, target, options.reduction);
  return distance_loss(op, input, target, 2,
                       [](Tensor d, double /*scale*/) { return square(std::move(d)); });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options,
               Location where) {
  const LossOp op("l1_loss", where, input, target, options.reduction);
  return distance_loss(op, input, target, 1,
                       [](Tensor d, double /*scale*/) { return abs(std::move(d)); });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options,
                      Location where) {
  const LossOp op("smooth_l1_loss", where, input, target, options.reduction);
  op.require_not_negative("beta", options.beta);
  return distance_loss(op, input, target, 1, [&](const Tensor& d, double scale) {
    const double beta = options.beta * scale;
    const Tensor size = abs(d);
    return beta == 0 ? size : spool::where(size < beta, (d / beta) * (d / 2), size - (beta / 2));
  });
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options,
              Location where) {
  const LossOp op("kl_div", where, input, target, options.reduction);
  op.require_same_shape();
  require_log_probabilities("input", input,
                            "input holds logarithms; pass log_softmax of the scores");
  if (options.log_target) {
    require_log_probabilities("target", target, "for probabilities, leave out log_target");
  } else {
    require_probabilities("target", target,
                          "pass softmax of the scores, or for logarithms {.log_target = true}");
  }
  const Tensor t = op.widened(target);
  const Tensor chance = options.log_target ? exp(t) : t;
  const Tensor is_possible = chance > 0;
  const Tensor logarithm =
      options.log_target ? spool::where(is_possible, t, 0) : log(spool::where(is_possible, t, 1));
  return op.reduced(chain(chance, logarithm - op.widened(input)));
}

}  // namespace spool
