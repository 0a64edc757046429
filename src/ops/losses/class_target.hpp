#pragma once

#include "ops/losses/loss_op.hpp"

namespace spool::detail {

/// Refuses a `target` that is not one label for each position of `input`, whose dim 1 is the class.
void require_label_shape(const Op& op, const Tensor& input, const Tensor& target);

/// A boolean like `input`: whether each class is the label of its position.
Tensor is_label(const Tensor& labels, const Tensor& input);

/// The checked target and class weights of a loss over `input` [N, C, ...].
struct ClassTarget {
  ClassTarget(const LossOp& op, const Tensor& input, const Tensor& target, const Tensor& weight,
              std::optional<std::int64_t> ignored);

  /// The labels as int64, with 0 for an ignored one.
  Tensor index() const;
  /// For labels: `losses` of each position, times the weight of its class.
  Tensor weighed(const Tensor& losses) const;
  /// At each position, `terms` [N, C, ...] summed over the classes, times `amounts` (which
  /// broadcast to them) and the classes' weights. A term whose factor is 0 may be infinite.
  Tensor total(const Tensor& amounts, const Tensor& terms) const;
  /// [N, 1, ...]: the positions that count for nothing. Undefined if there can be none. With label
  /// smoothing, one whose own class has no weight still counts through the others.
  Tensor hidden(bool is_smoothed = false) const;

  Tensor labels;   ///< Undefined if the target has the input's shape,
  Tensor shares;   ///< which is then here.
  Tensor kept;     ///< [N, ...]: how far each position is not ignored. Undefined if none is.
  Tensor weight;   ///< [C], widened. In a mean over labels, it is scaled to a size near 1.
  Tensor counted;  ///< [N, ...]: how much each position counts in a mean. Undefined if all count 1.
};

}  // namespace spool::detail
