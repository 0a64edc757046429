#include "spool/ops/loss.hpp"

#include <cmath>

#include "core/dtype.hpp"
#include "ops/elementwise_op.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

using Ignored = std::optional<std::int64_t>;

/// Refuses a `target` that is not one label for each position of `input`, whose dim 1 is the class.
void require_label_shape(const Op& op, const Tensor& input, const Tensor& target) {
  const Shape wanted = without(input.shape(), 1);
  if (target.shape() == wanted) return;
  std::string fix = "give one class number for each position";
  if (target.shape() == without(input.shape(), input.dim() - 1)) {
    fix =
        "classes are dim 1 of input; if yours are last, move them there with permute or transpose";
  } else if (target.dim() == input.dim()) {
    const std::int64_t last = target.shape()[-1];
    if (without(target.shape(), 1) == wanted && target.shape()[1] == 1) {
      fix = "drop the channel dim with .squeeze(1)";
    } else if (target.dim() == 4 && without(target.shape(), 3) == wanted &&
               (last == 3 || last == 4)) {
      fix = "this looks like a colour mask; map each colour to a class number";
    } else if (target.shape() == input.shape()) {
      fix =
          "if it is one-hot, pass argmax(target, 1); if it is a colour mask, map each colour to a "
          "class number";
    }
  }
  op.fail<ShapeError>(fmt::format("target is {}, but input {} needs labels of shape {}",
                                  target.shape(), input.shape(), wanted),
                      fix);
}

/// A boolean like `input`: whether each class is the label of its position.
Tensor is_label(const Tensor& labels, const Tensor& input) {
  const std::int64_t classes = input.shape()[1];
  return labels.unsqueeze(1) ==
         arange(classes, {.device = input.device()}).reshape(only_along(input.dim(), 1, classes));
}

Tensor cross_entropy_gradient(const Tensor& g, const Tensor& logits, const Tensor& labels,
                              Ignored ignored) {
  if (is_followed(g) || is_followed(logits)) {
    const Tensor weight = ignored ? where(labels == *ignored, 0, g) : g;
    return chain(weight.unsqueeze(1), softmax(logits, 1) - is_label(labels, logits));
  }
  Tensor out = allocate(logits.shape(), logits.dtype(), logits.device(),
                        channels_last(logits.shape().size()));
  backend_for(logits.device()).cross_entropy_gradient(g, logits, labels, ignored, out);
  return out;
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options,
                     Location where) {
  const Op op("cross_entropy", where, {{"input", input}, {"target", target}});
  op.require_floating("input", input);
  if (const std::optional<Location> line = made_by(input, "softmax")) {
    op.fail<ValueError>(fmt::format("input is the output of the softmax at {}, but must be logits",
                                    describe(*line)),
                        "remove that softmax; cross_entropy applies its own");
  }
  if (input.dim() == 1 && target.dim() == 0)
    return cross_entropy(input.unsqueeze(0), target.unsqueeze(0), options).reshape({});
  if (input.dim() < 2)
    op.fail<ShapeError>(fmt::format("input has rank {}, but must be [N, C, ...]", input.dim()));
  const std::int64_t classes = input.shape()[1];
  if (classes < 2) {
    op.fail<ShapeError>(fmt::format("input has {} class{}, so the loss would always be 0", classes,
                                    classes == 1 ? "" : "es"),
                        "give the model two outputs, or use a binary loss on the one");
  }
  require_label_shape(op, input, target);
  const Ignored ignored = options.ignore_index;
  require_labels(op, {.name = "target",
                      .tensor = target,
                      .classes = classes,
                      .can_ignore = true,
                      .ignored = ignored});
  if (options.reduction == Reduction::mean && target.numel() == 0) {
    op.fail<ValueError>("the batch is empty, so it has no mean",
                        "skip it, or pass {.reduction = Reduction::sum}");
  }

  Tensor out = op.allocate(target.shape(), arithmetic_type(input.dtype()));
  op.backend().cross_entropy(input, target, ignored, out);
  Tensor loss = op.record(
      out, rule({input, target}, [ignored](const Tensor& g, const Tensor& x, const Tensor& labels) {
        return cross_entropy_gradient(g, x, labels, ignored);
      }));
  if (options.reduction != Reduction::none) loss = sum(loss);
  if (options.reduction == Reduction::mean)
    loss = ignored ? loss / maximum(sum(target != *ignored), 1) : loss / target.numel();
  return loss.to(input.dtype());
}

Tensor dice_loss(const Tensor& input, const Tensor& target, const DiceOptions& options,
                 Location where) {
  const Op op("dice_loss", where, {{"input", input}, {"target", target}});
  op.require_floating("input", input);
  if (input.dim() < 2)
    op.fail<ShapeError>(fmt::format("input has rank {}, but must be [N, C, ...]", input.dim()));
  if (input.numel() == 0) op.fail<ValueError>("input is empty, so it has no overlap to measure");
  if (!(options.smooth >= 0) || std::isinf(options.smooth)) {
    op.fail<ValueError>(fmt::format("smooth is {}, but must be 0 or more", options.smooth));
  }
  const bool has_labels = target.shape() != input.shape();
  if (has_labels) {
    if (input.shape()[1] == 1) {
      op.fail<ShapeError>("input has one channel, so target must have the input's shape",
                          "add the channel dim with .unsqueeze(1)");
    }
    require_label_shape(op, input, target);
    require_labels(op, {.name = "target",
                        .tensor = target,
                        .classes = input.shape()[1],
                        .can_ignore = true,
                        .ignored = options.ignore_index});
  } else if (options.ignore_index) {
    op.fail<ValueError>("ignore_index needs class labels, but target has the input's shape");
  } else {
    require_probabilities(
        op, "target", target,
        "a target of the input's shape is one-hot or soft; divide a 0/255 mask by 255");
  }
  require_probabilities(op, "input", input, "pass softmax(logits, 1) or sigmoid(logits)");

  const DType dtype = arithmetic_type(input.dtype());
  Tensor guess = input.to(dtype);
  Tensor truth = has_labels ? is_label(target, input).to(dtype) : target.to(dtype);
  if (options.ignore_index) {
    const Tensor counted = (target != *options.ignore_index).unsqueeze(1);
    guess = guess * counted;
    truth = truth * counted;
  }
  const Dims others = without(row_major(input.shape().size()), 1);
  const auto size_of = [&](const Tensor& t) {
    return sum(options.squared ? square(t) : t, others);
  };
  const Tensor total = size_of(guess) + size_of(truth) + options.smooth;
  // Without smoothing, a class that is neither present nor predicted would be 0 / 0.
  const Tensor score =
      ((2 * sum(guess * truth, others)) + options.smooth) / spool::where(total == 0, 1, total);
  return (1 - mean(spool::where(total == 0, 1, score))).to(input.dtype());
}

}  // namespace spool
