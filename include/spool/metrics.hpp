#pragma once

// A `prediction` is integer or boolean labels in the shape of `target`, or scores [N, C, ...] for
// labels [N, ...], of which the largest counts. For a whole data set, add up the confusion matrices
// of its batches and score that.

#include <cstdint>
#include <optional>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool::metrics {

/// The options of a metric.
struct MetricOptions {
  /// Positions with this target count for nothing. If it is a class, a mean leaves its score out.
  std::optional<std::int64_t> ignore_index = std::nullopt;
};

/// The share of positions that are predicted rightly. With none to count, it throws `ValueError`.
[[nodiscard]] double accuracy(const Tensor& prediction, const Tensor& target,
                              const MetricOptions& options = {},
                              Location where = Location::current());

/// int64 counts [classes, classes], with a row for each true class and a column for each predicted
/// one.
Tensor confusion_matrix(const Tensor& prediction, const Tensor& target, std::int64_t num_classes,
                        const MetricOptions& options = {}, Location where = Location::current());

/// `accuracy`, from a confusion matrix.
[[nodiscard]] double accuracy(const Tensor& confusion, Location where = Location::current());

/// @name A float64 score for each class of a confusion matrix; NaN if it is neither present nor
/// predicted
/// @{
/// Intersection over union.
Tensor iou(const Tensor& confusion, Location where = Location::current());
/// Twice the intersection over the sum of both sizes, which is also the F1 score.
Tensor dice(const Tensor& confusion, Location where = Location::current());
/// @}

/// @name The means of those that are not NaN
/// @{
[[nodiscard]] double mean_iou(const Tensor& confusion, const MetricOptions& options = {},
                              Location where = Location::current());
[[nodiscard]] double mean_dice(const Tensor& confusion, const MetricOptions& options = {},
                               Location where = Location::current());
/// @}

}  // namespace spool::metrics
#pragma GCC visibility pop
