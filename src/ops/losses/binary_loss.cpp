// Losses in which each element is a yes or a no.

#include <cfloat>

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/losses/loss_op.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

/// The checked factors, widened. Undefined ones stay so.
Tensor checked_factors(const LossOp& op, const char* name, const Tensor& factors,
                       const Tensor& input) {
  if (!factors.defined()) return factors;
  if (broadcast_shapes(factors.shape(), input.shape()) != input.shape()) {
    op.fail<ShapeError>(
        fmt::format("{} is {}, which does not broadcast to input {}", name, factors.shape(),
                    input.shape()),
        "dims are matched from the last, so one for each channel of an image is [C, 1, 1]");
  }
  require_factors(name, factors);
  return op.widened(factors);
}

/// Where `factors` are 0. Undefined ones hide nothing.
Tensor hidden_by(const Tensor& factors) { return factors.defined() ? factors == 0 : Tensor(); }

Tensor checked_target(const LossOp& op, const Tensor& target, const Tensor& is_hidden) {
  return SoftTarget(op, cleared(target, is_hidden, harmless_probabilities), 1, std::nullopt).shares;
}

Tensor on_probabilities(const Operand& p, const Operand& t) {
  const ElementwiseOp op("binary_cross_entropy", {"input", p}, {"target", t});
  return op.apply(formula::BinaryCrossEntropy(),
                  rule<arg0, arg1>([](const Tensor& g, const Tensor& p, const Tensor& t) {
                    // A sure answer's slope would be infinite, and gets PyTorch's.
                    const Tensor spread = p * (1 - p);
                    return chain_quotient(g, p - t, where(spread < FLT_MIN, 1e-12, spread));
                  }),
                  rule<arg0>([](const Tensor& g, const Tensor& p) {
                    return chain(g, maximum(log(1 - p), -100) - maximum(log(p), -100));
                  }));
}

Tensor on_logits(const Operand& x, const Operand& t) {
  const ElementwiseOp op("binary_cross_entropy_with_logits", {"input", x}, {"target", t});
  return op.apply(formula::BinaryCrossEntropyWithLogits(),
                  rule<arg0, arg1>([](const Tensor& g, const Tensor& x, const Tensor& t) {
                    return chain(g, sigmoid(x) - t);
                  }),
                  rule<arg0>([](const Tensor& g, const Tensor& x) { return chain(g, -x); }));
}

/// The same with a factor for each answer. Its gradient stays accurate where it is tiny.
Tensor on_logits_apart(const Tensor& x, const Tensor& yes, const Tensor& no) {
  return -(chain(yes, log_sigmoid(x)) + chain(no, log_sigmoid(-x)));
}

}  // namespace

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options, Location where) {
  const LossOp op("binary_cross_entropy", where, input, target, options.reduction,
                  optional_arg("weight", options.weight));
  op.require_same_shape();
  const Tensor weight = checked_factors(op, "weight", options.weight, input);
  const Tensor is_hidden = hidden_by(weight);
  const Tensor t = checked_target(op, target, is_hidden);
  const Tensor p = cleared(input, is_hidden, harmless_probabilities);
  require_exact_probabilities(
      "input", p,
      "for logits, use binary_cross_entropy_with_logits; for rounding, clamp(input, 0, 1)",
      "an earlier op made it; binary_cross_entropy_with_logits is more stable, and nan_to_num "
      "replaces it");
  const Tensor losses = on_probabilities(op.widened(p), t);
  return op.reduced(weight.defined() ? chain(weight, losses) : losses);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options,
                                        Location where) {
  const LossOp op("binary_cross_entropy_with_logits", where, input, target, options.reduction,
                  optional_arg("weight", options.weight),
                  optional_arg("pos_weight", options.pos_weight));
  op.require_same_shape();
  const Tensor weight = checked_factors(op, "weight", options.weight, input);
  const Tensor positive = checked_factors(op, "pos_weight", options.pos_weight, input);
  const Tensor is_hidden = hidden_by(weight);
  const Tensor t = checked_target(op, target, is_hidden);
  Tensor x = cleared(op.widened(input), is_hidden, harmless_logits);
  if (positive.defined()) x = cleared(x, t == 1 && hidden_by(positive), harmless_logits);
  const Tensor losses =
      positive.defined() ? on_logits_apart(x, t * positive, 1 - t) : on_logits(x, t);
  return op.reduced(weight.defined() ? chain(weight, losses) : losses);
}

Tensor binary_focal_loss(const Tensor& input, const Tensor& target,
                         const BinaryFocalOptions& options, Location where) {
  const LossOp op("binary_focal_loss", where, input, target, options.reduction);
  op.require_same_shape();
  op.require_share("alpha", options.alpha.value_or(0));
  op.require_not_negative("gamma", options.gamma);
  const SoftTarget truth(op, target, 1, options.ignore_index);
  const Tensor& t = truth.shares;
  Tensor x = cleared(op.widened(input), hidden_by(truth.counted), harmless_logits);
  // At either end, alpha gives the other answer no weight.
  if (options.alpha == 0 || options.alpha == 1)
    x = cleared(x, t == (options.alpha == 0 ? 1 : 0), harmless_logits);
  const Tensor miss = (t * sigmoid(-x)) + ((1 - t) * sigmoid(x));
  Tensor losses = on_logits_apart(x, t, 1 - t) * focusing(miss, options.gamma);
  if (options.alpha) losses *= lerp(1 - *options.alpha, *options.alpha, t);
  if (options.ignore_index) losses = spool::where(truth.counted, losses, 0);
  return op.reduced(std::move(losses), truth.counted);
}

}  // namespace spool
