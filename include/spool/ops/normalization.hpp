#pragma once

#include <cstdint>
#include <optional>

#include "spool/operand.hpp"

#pragma GCC visibility push(default)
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

/// The options of `instance_norm`.
struct InstanceNormOptions {
  /// Normalises by each sample's own statistics, and not by the running ones.
  bool use_input_stats = true;
  double momentum = 0.1;  ///< A batch's share in the running statistics.
  double eps = 1e-5;      ///< Added to the variance.
};

/// The options of `layer_norm`.
struct LayerNormOptions {
  double eps = 1e-5;  ///< Added to the variance.
};

/// The options of `group_norm`.
struct GroupNormOptions {
  double eps = 1e-5;  ///< Added to the variance.
};

/// The options of `rms_norm`.
struct RMSNormOptions {
  /// By default the machine epsilon of float32, or of float64 for that dtype.
  std::optional<double> eps = std::nullopt;
};

/// Normalises each channel of `input` [N, C, ...], then scales by `weight` and shifts by `bias`.
/// In training the running statistics are either `Parameter`s, which are updated, or `{}`.
/// A channel whose new statistics are not finite keeps its old ones. The vectors may be float32
/// for an input of 16 bits, and running statistics that are updated must be.
Tensor batch_norm(const Tensor& input, const TensorArg& running_mean, const TensorArg& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {}, Location where = Location::current());

/// `batch_norm` with each sample of `input` [N, C, L, ...] normalised by itself.
Tensor instance_norm(const Tensor& input, const TensorArg& running_mean = {},
                     const TensorArg& running_var = {}, const Tensor& weight = {},
                     const Tensor& bias = {}, const InstanceNormOptions& options = {},
                     Location where = Location::current());

/// Normalises each of `num_groups` blocks of channels in each sample of `input` [N, C, ...], then
/// scales by `weight` [C] and shifts by `bias` [C].
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, const GroupNormOptions& options = {},
                  Location where = Location::current());

/// Normalises over the last dims of `input`, whose sizes are `normalized_shape`, then scales by
/// `weight` and shifts by `bias`, both of that shape.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, const LayerNormOptions& options = {},
                  Location where = Location::current());

/// `layer_norm` that takes no mean away, and so divides by the root of the mean square.
Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                const RMSNormOptions& options = {}, Location where = Location::current());

}  // namespace spool
#pragma GCC visibility pop
