#pragma once

#include "spool/operand.hpp"

namespace spool {

/// The options of `batch_norm`.
struct BatchNormOptions {
  /// Normalises by the batch's own statistics, and moves the running ones towards them.
  bool training = false;
  /// The batch's share in the new running statistics.
  double momentum = 0.1;
  /// Added to the variance.
  double eps = 1e-5;
};

/// Normalises each channel of `input` [N, C, ...], then scales by `weight` and shifts by `bias`.
/// In training the running statistics are either `Parameter`s, which are updated, or `{}`.
/// A channel whose new statistics are not finite keeps its old ones.
Tensor batch_norm(const Tensor& input, const TensorArg& running_mean, const TensorArg& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {}, Location where = Location::current());

}  // namespace spool
