#include "spool/nn/normalization.hpp"

#include "core/cell.hpp"
#include "nn/building.hpp"
#include "ops/windows/window.hpp"
#include "spool/ops/normalization.hpp"

namespace spool::nn {

using namespace detail;

namespace {

void require_eps(double eps) {
  if (!(eps >= 0) || std::isinf(eps))
    fail<ValueError>(fmt::format("eps is {}, but must be finite, and 0 or more", eps));
}

// Each of the next three checks a layer's arguments on the way to its first member.

BatchNormLayerOptions checked(const char* kind, int axes, std::int64_t features,
                              const BatchNormLayerOptions& options, Location where) {
  const std::string name = fmt::format("{}{}d", kind, axes);
  const Call call(name.c_str(), where);
  require_positive("num_features", features);
  require_eps(options.eps);
  require_chance("momentum", options.momentum);
  return options;
}

bool has_weight(std::int64_t groups, std::int64_t channels, const GroupNormLayerOptions& options,
                Location where) {
  const Call call("GroupNorm", where);
  require_positive("num_groups", groups);
  require_positive("num_channels", channels);
  require_eps(options.eps);
  if (channels % groups != 0) {
    fail<ValueError>(fmt::format("{} channels do not split into {} groups", channels, groups),
                     {.fix = groups % channels == 0 ? "the groups come first" : ""});
  }
  return options.affine;
}

bool has_weight(const char* layer, const Shape& shape, double eps, bool affine, Location where) {
  const Call call(layer, where);
  if (shape.empty()) fail<ValueError>("normalized_shape is empty");
  for (const std::int64_t size : shape) require_positive("a size in normalized_shape", size);
  require_eps(eps);
  return affine;
}

/// Refuses an input whose channels are not followed by `axes` dims, or are not `features`.
void require_features(const char* name, const Tensor& input, std::int64_t axes,
                      std::int64_t features) {
  if (input.defined() && input.dim() == axes + 2 && input.size(1) == features) return;
  const Op op(name, Location::unknown(), {{"input", input}});
  if (input.dim() != axes + 2) {
    op.fail<ShapeError>(
        fmt::format("input has rank {}, but must be [N, C, {}]", input.dim(), axis_names(axes)));
  }
  op.fail<ShapeError>(
      fmt::format("input has {} channels but the layer expects {}", input.size(1), features),
      "make num_features match the layer before it");
}

bool has_rank(const Tensor& t, std::int64_t rank) { return t.defined() && t.dim() == rank; }

}  // namespace

ChannelNorm::ChannelNorm(std::int64_t num_features, const BatchNormLayerOptions& options,
                         Location where)
    : weight(options.affine ? parameter("weight", ones({num_features}, {}, where), where)
                            : Parameter()),
      bias(options.affine ? parameter("bias", zeros({num_features}), where) : Parameter()),
      running_mean(options.track_running_stats
                       ? buffer("running_mean", zeros({num_features}, {}, where), where)
                       : Parameter()),
      running_var(options.track_running_stats ? buffer("running_var", ones({num_features}), where)
                                              : Parameter()),
      num_batches_tracked(options.track_running_stats
                              ? buffer("num_batches_tracked", full({}, 0), where)
                              : Parameter()),
      num_features_(num_features),
      options_(options) {
  if (options.track_running_stats)
    cell_of(running_mean).accumulates = cell_of(running_var).accumulates = true;
}

template <int Axes>
BatchNormNd<Axes>::BatchNormNd(std::int64_t num_features, const BatchNormLayerOptions& options,
                               Location where)
    : ChannelNorm(num_features, checked("BatchNorm", Axes, num_features, options, where), where) {}

template <int Axes>
Tensor BatchNormNd<Axes>::forward(Tensor input) const {
  require_features("batch_norm", input, Axes == 1 && has_rank(input, 2) ? 0 : Axes, num_features_);
  const bool is_training = options_.track_running_stats && updates_buffers();
  const Tensor batches = is_training ? num_batches_tracked + 1 : Tensor();
  Tensor out = batch_norm(input, running_mean, running_var, weight, bias,
                          {.training = is_training || !options_.track_running_stats,
                           .momentum = options_.momentum,
                           .eps = options_.eps},
                          Location::unknown());
  if (batches.defined()) num_batches_tracked.assign(batches);
  return out;
}

template <int Axes>
InstanceNormNd<Axes>::InstanceNormNd(std::int64_t num_features,
                                     const InstanceNormLayerOptions& options, Location where)
    : ChannelNorm(
          num_features,
          checked("InstanceNorm", Axes, num_features,
                  {options.eps, options.momentum, options.affine, options.track_running_stats},
                  where),
          where) {}

template <int Axes>
Tensor InstanceNormNd<Axes>::forward(Tensor input) const {
  if (has_rank(input, Axes + 1)) return InstanceNormNd::forward(input.unsqueeze(0)).squeeze(0);
  require_features("instance_norm", input, Axes, num_features_);
  return instance_norm(input, running_mean, running_var, weight, bias,
                       {.use_input_stats = !options_.track_running_stats || updates_buffers(),
                        .momentum = options_.momentum,
                        .eps = options_.eps});
}

template class BatchNormNd<1>;
template class BatchNormNd<2>;
template class BatchNormNd<3>;
template class InstanceNormNd<1>;
template class InstanceNormNd<2>;
template class InstanceNormNd<3>;

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormLayerOptions& options, Location where)
    : weight(has_weight(num_groups, num_channels, options, where)
                 ? parameter("weight", ones({num_channels}, {}, where), where)
                 : Parameter()),
      bias(options.affine ? parameter("bias", zeros({num_channels}), where) : Parameter()),
      num_groups_(num_groups),
      eps_(options.eps) {}

Tensor GroupNorm::forward(Tensor input) const {
  return group_norm(input, num_groups_, weight, bias, {eps_});
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormLayerOptions& options,
                     Location where)
    : weight(
          has_weight("LayerNorm", normalized_shape, options.eps, options.elementwise_affine, where)
              ? parameter("weight", ones(normalized_shape, {}, where), where)
              : Parameter()),
      bias(weight.defined() && options.bias ? parameter("bias", zeros(normalized_shape), where)
                                            : Parameter()),
      shape_(normalized_shape),
      eps_(options.eps) {}

Tensor LayerNorm::forward(Tensor input) const {
  return layer_norm(input, shape_, weight, bias, {eps_});
}

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormLayerOptions& options, Location where)
    : weight(has_weight("RMSNorm", normalized_shape, options.eps.value_or(0),
                        options.elementwise_affine, where)
                 ? parameter("weight", ones(normalized_shape, {}, where), where)
                 : Parameter()),
      shape_(normalized_shape),
      eps_(options.eps) {}

Tensor RMSNorm::forward(Tensor input) const { return rms_norm(input, shape_, weight, {eps_}); }

}  // namespace spool::nn
