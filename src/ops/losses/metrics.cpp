#include "spool/metrics.hpp"

#include <cmath>

#include "autograd/numerics.hpp"
#include "ops/losses/class_target.hpp"
#include "ops/moves/gathering.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::metrics {

using namespace detail;

namespace {

/// Checks both arguments, and returns the predicted labels.
Tensor predicted_labels(const Op& op, const Tensor& prediction, const Tensor& target,
                        std::optional<std::int64_t> classes, const MetricOptions& options) {
  const bool has_scores = is_floating_point(prediction.dtype());
  if (prediction.shape() == target.shape() && has_scores) {
    op.fail<DTypeError>(fmt::format("prediction is {}, but in the target's shape it must be labels",
                                    prediction.dtype()),
                        "for probabilities of one class, pass prediction > 0.5; for a one-hot "
                        "target, argmax(target, 1)");
  }
  if (prediction.shape() != target.shape() && (!has_scores || prediction.dim() < 2)) {
    op.fail<ShapeError>(
        fmt::format("prediction is {} but target is {}", prediction.shape(), target.shape()),
        "pass labels of one shape, or floating scores [N, C, ...] and labels [N, ...]");
  }
  Labels labels = {"target",    target, classes.value_or(std::int64_t{1} << 53),
                   "there are", true,   options.ignore_index};
  const Tensor is_hidden = options.ignore_index ? target == *options.ignore_index : Tensor();
  Tensor shown = prediction.detach();
  if (has_scores) {
    require_label_shape(op, prediction, target);
    const std::int64_t scored = prediction.size(1);
    if (scored < 2)
      op.fail<ShapeError>(
          "prediction has no two classes to choose from",
          "for one output, pass prediction.squeeze(1) > 0, or > 0.5 for a probability");
    if (scored != classes.value_or(scored))
      op.fail<ShapeError>(
          fmt::format("prediction has {} classes, but num_classes is {}", scored, labels.classes));
    if (is_hidden.defined()) shown = cleared(shown, is_hidden.unsqueeze(1), harmless_logits);
    require_no_nan("prediction", shown);
    labels.classes = scored;
  } else {
    shown = cleared(shown, is_hidden, {0, static_cast<double>(labels.classes - 1)});
    require_labels(op, {"prediction", shown, labels.classes, labels.counted_by});
  }
  require_labels(op, labels);
  return has_scores ? argmax(shown, 1) : shown.to(DType::int64);
}

double share(const Op& op, const Tensor& part, const Tensor& whole) {
  const auto count = whole.item<double>();
  if (count == 0) op.fail<ValueError>("nothing was counted, so there is no score");
  return part.item<double>() / count;
}

/// The gate of a score, which also takes the confusion matrix apart.
struct ScoreOp : Op {
  ScoreOp(const char* name, Location where, const Tensor& confusion)
      : Op(name, where, {{"confusion", confusion}}) {
    if (confusion.dim() != 2 || confusion.size(0) != confusion.size(1)) {
      fail<ShapeError>(
          fmt::format("confusion is {}, but must be [classes, classes]", confusion.shape()),
          "pass the result of confusion_matrix");
    }
    require_factors("confusion", confusion);
    const Tensor counts = confusion.detach().to(DType::float64);
    both = diagonal(counts);
    sizes = sum(counts, 0) + sum(counts, 1);
  }

  Tensor iou() const { return both / (sizes - both); }
  Tensor dice() const { return 2 * both / sizes; }
  [[nodiscard]] double average(const Tensor& scores, const MetricOptions& options) const {
    const Tensor counts = sizes > 0 && arange(sizes.numel(), {.device = device()}) !=
                                           options.ignore_index.value_or(-1);
    return share(*this, sum(where(counts, scores, 0)), sum(counts));
  }

  Tensor both;
  Tensor sizes;  ///< Those of the truth and of the prediction, added.
};

}  // namespace

double accuracy(const Tensor& prediction, const Tensor& target, const MetricOptions& options,
                Location where) {
  const Op op("accuracy", where, {{"prediction", prediction}, {"target", target}});
  const Tensor is_right = predicted_labels(op, prediction, target, std::nullopt, options) == target;
  if (!options.ignore_index) return share(op, sum(is_right), full({}, target.numel()));
  const Tensor kept = target != *options.ignore_index;
  return share(op, sum(is_right && kept), sum(kept));
}

Tensor confusion_matrix(const Tensor& prediction, const Tensor& target, std::int64_t num_classes,
                        const MetricOptions& options, Location where) {
  const Op op("confusion_matrix", where, {{"prediction", prediction}, {"target", target}});
  if (num_classes < 1)
    op.fail<ValueError>(fmt::format("num_classes is {}, but must be at least 1", num_classes));
  const std::int64_t cells = checked_numel({num_classes, num_classes});
  const Tensor columns = predicted_labels(op, prediction, target, num_classes, options);
  const Tensor kept =
      options.ignore_index ? target != *options.ignore_index : ones_like(target, {DType::boolean});
  const Tensor cell = (target.to(DType::int64) * kept * num_classes) + columns;
  const Shape line = target.numel();
  return scattered(kept.to(DType::int64).reshape(line), 0, cell.reshape(line), cells)
      .reshape({num_classes, num_classes});
}

double accuracy(const Tensor& confusion, Location where) {
  const ScoreOp op("accuracy", where, confusion);
  return share(op, sum(op.both), sum(op.sizes) / 2);
}

Tensor iou(const Tensor& confusion, Location where) {
  const ScoreOp op("iou", where, confusion);
  const NumericsPause nan_is_meant;
  return op.iou();
}

Tensor dice(const Tensor& confusion, Location where) {
  const ScoreOp op("dice", where, confusion);
  const NumericsPause nan_is_meant;
  return op.dice();
}

double mean_iou(const Tensor& confusion, const MetricOptions& options, Location where) {
  const ScoreOp op("mean_iou", where, confusion);
  const NumericsPause nan_is_meant;
  return op.average(op.iou(), options);
}

double mean_dice(const Tensor& confusion, const MetricOptions& options, Location where) {
  const ScoreOp op("mean_dice", where, confusion);
  const NumericsPause nan_is_meant;
  return op.average(op.dice(), options);
}

}  // namespace spool::metrics
