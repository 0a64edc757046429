// Losses in which each position has one of several classes.

#include "ops/elementwise/elementwise_op.hpp"
#include "ops/losses/class_target.hpp"
#include "ops/moves/gathering.hpp"
#include "ops/primitive.hpp"
#include "ops/reductions/range.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

using Ignored = std::optional<std::int64_t>;

/// The cross-entropy of each position, widened and times `unit`. It trusts its labels.
struct CrossEntropy {
  Tensor run(const Op& op) const {
    Tensor out = op.allocate(op[1].shape(), arithmetic_type(op[0].dtype()));
    launch(kernel::CrossEntropy{op[0], op[1], ignored, unit, out});
    return out;
  }

  static Slots needs(std::size_t /*input*/) { return arg0 | arg1; }

  void vjp(Step& step) const {
    const Tensor& labels = step.input(1);
    Tensor weight = in_unit(step.gradient).unsqueeze(1);
    Tensor x = in_arithmetic_type(step.input(0));
    if (ignored) {
      const Tensor is_hidden = (labels == *ignored).unsqueeze(1);
      weight = where(is_hidden, 0, weight);
      x = where(is_hidden, 0, x);
    }
    step.give(0, chain(weight, softmax(x, 1) - is_label(labels, x)));
  }

  bool fused_vjp(Step& step) const {
    const Tensor& x = step.input(0);
    Tensor out = allocate(x.shape(), x.dtype(), x.device(), channels_last(x.shape().size()));
    launch(kernel::CrossEntropyGradient{in_unit(step.gradient), x, step.input(1), ignored, out});
    step.give(0, std::move(out));
    return true;
  }

  Tensors batch(Batch& batch) const { return batch.merge(*this, 2); }

  [[nodiscard]] Attributes attributes() const { return named("ignored", ignored, "unit", unit); }
  Tensor in_unit(const Tensor& g) const { return unit == 1 ? g : g * unit; }

  Ignored ignored;
  double unit;
};

Tensor entropies(const Tensor& logits, const Tensor& labels, Ignored ignored, double unit) {
  const Op op("cross_entropy", Location::unknown(), {{"input", logits}, {"target", labels}});
  return op.apply(CrossEntropy{ignored, unit});
}

/// Minus the logarithms of the softmax, in a `unit` of 1 or 1/2. Halves always fit.
Tensor surprises(const Tensor& logits, double unit) {
  const Tensor x = in_arithmetic_type(logits);
  Tensor whole = -log_softmax(x, 1);
  if (unit == 1) return whole;
  return where(isinf(whole), (amax(x, 1, {.keepdim = true}) * unit) - (x * unit), whole * unit);
}

/// `loss(1)`, or twice `loss(1/2)` if some position's own loss may not fit.
template <class Loss>
Tensor in_range(const LossOp& op, const Tensor& logits, const Loss& loss) {
  if (can_look_at(logits)) {
    if (const Tensor plain = loss(1.0); is_known_finite(plain)) return op.narrowed(plain);
  }
  return op.narrowed(2 * loss(0.5));
}

void require_classes(const Op& op, const Tensor& input, const char* fix = "") {
  if (input.dim() < 2)
    op.fail<ShapeError>(fmt::format("input has rank {}, but must be [N, C, ...]", input.dim()),
                        fix);
}

void require_choice(const Op& op, const Tensor& input) {
  const std::int64_t classes = input.shape()[1];
  if (classes >= 2) return;
  op.fail<ShapeError>(fmt::format("input has {} class{}, so the loss would always be 0", classes,
                                  classes == 1 ? "" : "es"),
                      "give the model two outputs, or use a binary loss on the one");
}

/// The logits, cleared where they are hidden. `entropies` by itself needs no help with that.
Tensor shown_logits(const Tensor& input, const ClassTarget& truth, bool is_smoothed = false) {
  if (!is_smoothed && !truth.shares.defined() && !truth.weight.defined()) return input;
  return cleared(input, truth.hidden(is_smoothed), harmless_logits);
}

/// `is_hidden`, which may be undefined, and also the whole of each class that is not `counted`.
Tensor with_classes(const Tensor& is_hidden, const Tensor& counted, const Tensor& input) {
  if (!counted.defined()) return is_hidden;
  const Tensor classes = (counted == 0).reshape(only_along(input.dim(), 1, counted.numel()));
  return is_hidden.defined() ? is_hidden || classes : classes;
}

/// The loss of each class of `guess` and `truth` [N, C, ...].
Tensor dice_of_classes(Tensor guess, Tensor truth, const DiceOptions& options) {
  const Dims others = without(row_major(guess.shape().size()), 1);
  if (options.squared && options.smooth == 0) {
    // Nothing else would outweigh squares that underflow, and a common factor changes no score.
    const Tensor unit =
        unit_for(amax(maximum(guess.detach(), truth.detach()), others, {.keepdim = true}));
    guess *= unit;
    truth *= unit;
  }
  const auto size_of = [&](const Tensor& t) {
    return sum(options.squared ? square(t) : t, others);
  };
  const Tensor total = size_of(guess) + size_of(truth) + options.smooth;
  // Without smoothing, a class that is neither present nor predicted would be 0 / 0.
  const Tensor score =
      ((2 * sum(guess * truth, others)) + options.smooth) / where(total == 0, 1, total);
  return where(total == 0, 0, 1 - score);
}

/// Whether this is one sample with no batch dim.
bool is_one_row(const Tensor& input, const Tensor& target) {
  return input.dim() == 1 && (target.dim() == 0 || target.shape() == input.shape());
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options,
                     Location where) {
  const LossOp op("cross_entropy", where, input, target, options.reduction,
                  optional_arg("weight", options.weight));
  op.require_logits();
  if (is_one_row(input, target))
    return cross_entropy(op.raised(input).unsqueeze(0), target.unsqueeze(0), options).reshape({});
  require_classes(op, input);
  require_choice(op, input);
  const double smoothing = options.label_smoothing;
  op.require_share("label_smoothing", smoothing);
  const ClassTarget truth(op, input, target, options.weight, options.ignore_index);

  const bool is_soft = truth.shares.defined();
  const Tensor x = shown_logits(input, truth, smoothing > 0);
  return in_range(op, x, [&](double unit) {
    const Tensor surprise = is_soft || smoothing > 0 ? surprises(x, unit) : Tensor();
    Tensor losses = is_soft ? truth.total(truth.shares, surprise)
                            : truth.weighed(entropies(x, target, options.ignore_index, unit));
    if (smoothing > 0) {
      const Tensor kept = truth.kept.defined() ? op.widened(truth.kept).unsqueeze(1)
                                               : ones({}, {surprise.dtype(), op.device()});
      losses = ((1 - smoothing) * losses) +
               truth.total(kept * (smoothing / static_cast<double>(input.size(1))), surprise);
    }
    return op.combined(std::move(losses), truth.counted);
  });
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllOptions& options,
                Location where) {
  const LossOp op("nll_loss", where, input, target, options.reduction,
                  optional_arg("weight", options.weight));
  if (is_one_row(input, target))
    return nll_loss(op.raised(input).unsqueeze(0), target.unsqueeze(0), options).reshape({});
  require_classes(op, input);
  require_choice(op, input);
  const ClassTarget truth(op, input, target, options.weight, options.ignore_index);
  const Tensor x =
      cleared(input, with_classes(truth.hidden(), truth.weight, input), harmless_logarithms);
  require_log_probabilities("input", x,
                            "pass log_softmax(input, 1), or give the scores to cross_entropy");

  if (truth.shares.defined())
    return op.reduced(-truth.total(truth.shares, op.widened(x)), truth.counted);
  Tensor losses = -op.widened(gathered(x, 1, truth.index().unsqueeze(1))).squeeze(1);
  if (truth.kept.defined()) losses = spool::where(truth.kept, losses, 0);
  return op.reduced(truth.weighed(losses), truth.counted);
}

Tensor focal_loss(const Tensor& input, const Tensor& target, const FocalOptions& options,
                  Location where) {
  const LossOp op("focal_loss", where, input, target, options.reduction,
                  optional_arg("weight", options.weight));
  op.require_logits();
  require_classes(op, input, "for one logit a sample, use binary_focal_loss");
  require_choice(op, input);
  op.require_not_negative("gamma", options.gamma);
  const ClassTarget truth(op, input, target, options.weight, options.ignore_index);

  const Tensor x = shown_logits(input, truth);
  return in_range(op, x, [&](double unit) {
    const auto focused = [&](const Tensor& surprise) {
      return surprise * focusing(-expm1(surprise / -unit), options.gamma);
    };
    return op.combined(
        truth.shares.defined()
            ? truth.total(truth.shares, focused(surprises(x, unit)))
            : truth.weighed(focused(entropies(x, target, options.ignore_index, unit))),
        truth.counted);
  });
}

Tensor dice_loss(const Tensor& input, const Tensor& target, const DiceOptions& options,
                 Location where) {
  const LossOp op("dice_loss", where, input, target, Reduction::mean);
  require_classes(op, input);
  if (input.numel() == 0) op.fail<ValueError>("input is empty, so it has no overlap to measure");
  op.require_not_negative("smooth", options.smooth);
  Tensor truth;
  Tensor counted;
  if (target.shape() == input.shape()) {
    const SoftTarget soft(op, target, input.size(1), options.ignore_index);
    truth = soft.shares;
    counted = soft.counted;
  } else if (input.size(1) == 1) {
    op.fail<ShapeError>("input has one channel, so target must have the input's shape",
                        "add the channel dim with .unsqueeze(1)");
  } else {
    const ClassTarget hard(op, input, target, {}, options.ignore_index);
    truth = op.widened(is_label(target, input));
    if (hard.kept.defined()) counted = hard.kept.unsqueeze(1);
    if (hard.kept.defined()) truth *= counted;
  }
  const std::int64_t ignored = options.ignore_index.value_or(-1);
  const Tensor is_scored = input.size(1) > 1 && ignored >= 0 && ignored < input.size(1)
                               ? arange(input.size(1), {.device = op.device()}) != ignored
                               : Tensor();
  const Tensor p =
      cleared(input, with_classes(counted.defined() ? counted == 0 : Tensor(), is_scored, input),
              harmless_probabilities);
  require_probabilities("input", p, "pass softmax(logits, 1) or sigmoid(logits)");
  const Tensor losses =
      dice_of_classes(counted.defined() ? op.widened(p) * counted : op.widened(p), truth, options);
  return is_scored.defined() ? op.reduced(losses * is_scored, is_scored) : op.reduced(losses);
}

}  // namespace spool
