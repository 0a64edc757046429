#pragma once

#include <cstdint>
#include <optional>

#include "spool/nn/module.hpp"

#pragma GCC visibility push(default)
namespace spool::nn {

/// The options of a batch norm layer.
struct BatchNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  /// Whether there is a learned weight and bias.
  bool affine = true;
  /// If false there are no buffers, and evaluation uses the input's statistics too.
  bool track_running_stats = true;
};

/// The same for an instance norm layer, which by default learns and keeps nothing.
struct InstanceNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

/// What batch and instance norm layers hold: vectors with one value for each channel.
class ChannelNorm : public Layer {
 public:
  const Parameter weight;
  const Parameter bias;
  const Parameter running_mean;
  const Parameter running_var;
  const Parameter num_batches_tracked;

 private:
  template <int Axes>
  friend class BatchNormNd;
  template <int Axes>
  friend class InstanceNormNd;

  ChannelNorm(std::int64_t num_features, const BatchNormLayerOptions& options, Location where);

  std::int64_t num_features_;
  BatchNormLayerOptions options_;
};

/// `batch_norm` over [N, C] and then 1, 2 or 3 axes: by the batch's statistics while `training()`,
/// and otherwise by the running ones. The form for one axis also takes [N, C].
template <int Axes>
class BatchNormNd : public ChannelNorm {
 public:
  explicit BatchNormNd(std::int64_t num_features, const BatchNormLayerOptions& options = {},
                       Location where = Location::current());
  Tensor forward(Tensor input) const override;
};

/// `instance_norm` over [N, C], or just [C], and then 1, 2 or 3 axes.
template <int Axes>
class InstanceNormNd : public ChannelNorm {
 public:
  explicit InstanceNormNd(std::int64_t num_features, const InstanceNormLayerOptions& options = {},
                          Location where = Location::current());
  Tensor forward(Tensor input) const override;
};

/// @name Their usual names
/// @{
// clang-format off
struct BatchNorm1d : BatchNormNd<1> { using BatchNormNd::BatchNormNd; };
struct BatchNorm2d : BatchNormNd<2> { using BatchNormNd::BatchNormNd; };
struct BatchNorm3d : BatchNormNd<3> { using BatchNormNd::BatchNormNd; };
struct InstanceNorm1d : InstanceNormNd<1> { using InstanceNormNd::InstanceNormNd; };
struct InstanceNorm2d : InstanceNormNd<2> { using InstanceNormNd::InstanceNormNd; };
struct InstanceNorm3d : InstanceNormNd<3> { using InstanceNormNd::InstanceNormNd; };
// clang-format on
/// @}

/// The options of `GroupNorm`.
struct GroupNormLayerOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// `group_norm` with a learned weight and bias [num_channels].
class GroupNorm : public Layer {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormLayerOptions& options = {}, Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;
  const Parameter bias;

 private:
  std::int64_t num_groups_;
  double eps_;
};

/// The options of `LayerNorm`.
struct LayerNormLayerOptions {
  double eps = 1e-5;
  /// Whether there is a learned weight, and so may be a bias.
  bool elementwise_affine = true;
  bool bias = true;
};

/// `layer_norm` with a learned weight and bias of `normalized_shape`.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormLayerOptions& options = {},
                     Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;
  const Parameter bias;

 private:
  Shape shape_;
  double eps_;
};

/// The options of `RMSNorm`.
struct RmsNormLayerOptions {
  /// By default as in `rms_norm`.
  std::optional<double> eps = std::nullopt;
  bool elementwise_affine = true;
};

/// `rms_norm` with a learned weight of `normalized_shape`.
class RMSNorm : public Layer {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RmsNormLayerOptions& options = {},
                   Location where = Location::current());
  Tensor forward(Tensor input) const override;

  const Parameter weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
