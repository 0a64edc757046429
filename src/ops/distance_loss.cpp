// Losses that measure how far each element is from its target.

#include "ops/elementwise_op.hpp"
#include "ops/loss_op.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor difference(const LossOp& op, const Tensor& input, const Tensor& target) {
  op.require_same_shape();
  return op.widened(input) - op.widened(target);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options,
                Location where) {
  const LossOp op("mse_loss", where, input, target, options.reduction);
  return op.reduced(square(difference(op, input, target)));
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options,
               Location where) {
  const LossOp op("l1_loss", where, input, target, options.reduction);
  return op.reduced(abs(difference(op, input, target)));
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options,
                      Location where) {
  const LossOp op("smooth_l1_loss", where, input, target, options.reduction);
  const double beta = options.beta;
  op.require_not_negative("beta", beta);
  const Tensor d = difference(op, input, target);
  const Tensor size = abs(d);
  return op.reduced(
      beta == 0 ? size : spool::where(size < beta, square(d) / (2 * beta), size - (beta / 2)));
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options,
              Location where) {
  const LossOp op("kl_div", where, input, target, options.reduction);
  op.require_same_shape();
  require_log_probabilities(op, "input", input,
                            "input holds logarithms; pass log_softmax of the scores");
  if (options.log_target) {
    require_log_probabilities(op, "target", target, "for probabilities, leave out log_target");
  } else {
    require_probabilities(op, "target", target,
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
