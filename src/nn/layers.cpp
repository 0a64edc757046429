#include "spool/nn/layers.hpp"

#include <cmath>

#include "ops/window.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/linalg.hpp"
#include "spool/ops/normalization.hpp"
#include "spool/ops/random.hpp"

namespace spool::nn {

using namespace detail;

namespace {

void require_positive(const char* name, std::int64_t value) {
  if (value < 1) fail<ValueError>(fmt::format("{} is {}, but must be at least 1", name, value));
}

/// PyTorch's default for a weight of this shape and for its bias: uniform within 1 / sqrt(fan in).
Tensor initial(const Shape& shape, const Shape& weight_shape) {
  const double bound = 1 / std::sqrt(static_cast<double>(checked_numel(without(weight_shape, 0))));
  return ((rand(shape) * 2) - 1) * bound;
}

// Each of the next three makes a layer's first member, and so also checks its arguments.

Tensor initial_matrix(std::int64_t in, std::int64_t out, Location where) {
  const Call call("Linear", where);
  require_positive("in_features", in);
  require_positive("out_features", out);
  return initial({out, in}, {out, in});
}

/// Laid out as the kernels like it.
template <class Options>
Tensor initial_filters(std::int64_t in, std::int64_t out, const Dims& kernel_size,
                       const Options& options, Location where) {
  constexpr bool transposed = std::is_same_v<Options, ConvTransposeLayerOptions>;
  const Call call(transposed ? "ConvTranspose2d" : "Conv2d", where);
  require_positive("in_channels", in);
  require_positive("out_channels", out);
  require_positive("groups", options.groups);
  if (in % options.groups != 0 || out % options.groups != 0) {
    fail<ValueError>(fmt::format("{} input and {} output channels do not split into {} groups", in,
                                 out, options.groups));
  }
  checked_option("stride", options.stride, 2, 1);
  checked_option("padding", options.padding, 2, 0);
  checked_option("dilation", options.dilation, 2, 1);
  const Dims kernel = checked_option("kernel_size", kernel_size, 2, 1);
  const Shape shape = {transposed ? in : out, (transposed ? out : in) / options.groups, kernel[0],
                       kernel[1]};
  return packed(initial(shape, shape), cpu_backend().filter_order(), DType::float32);
}

Tensor per_feature(std::int64_t features, double value, Location where) {
  const Call call("BatchNorm2d", where);
  require_positive("num_features", features);
  return full({features}, value);
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options,
               Location where)
    : weight(parameter("weight", initial_matrix(in_features, out_features, where), where)),
      bias(options.bias ? parameter("bias", initial({out_features}, weight.shape()), where)
                        : Parameter()) {}

Tensor Linear::forward(Tensor input) const { return linear(input, weight, bias); }

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
               const ConvLayerOptions& options, Location where)
    : weight(parameter("weight",
                       initial_filters(in_channels, out_channels, kernel_size, options, where),
                       where)),
      bias(options.bias ? parameter("bias", initial({out_channels}, weight.shape()), where)
                        : Parameter()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

Tensor Conv2d::forward(Tensor input) const { return conv2d(input, weight, bias, options_); }

ConvTranspose2d::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels,
                                 const Dims& kernel_size, const ConvTransposeLayerOptions& options,
                                 Location where)
    : weight(parameter("weight",
                       initial_filters(in_channels, out_channels, kernel_size, options, where),
                       where)),
      bias(options.bias ? parameter("bias", initial({out_channels}, weight.shape()), where)
                        : Parameter()),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {}

Tensor ConvTranspose2d::forward(Tensor input) const {
  return conv_transpose2d(input, weight, bias, options_);
}

BatchNorm2d::BatchNorm2d(std::int64_t num_features, const BatchNormLayerOptions& options,
                         Location where)
    : weight(options.affine ? parameter("weight", per_feature(num_features, 1, where), where)
                            : Parameter()),
      bias(options.affine ? parameter("bias", per_feature(num_features, 0, where), where)
                          : Parameter()),
      running_mean(options.track_running_stats
                       ? buffer("running_mean", per_feature(num_features, 0, where), where)
                       : Parameter()),
      running_var(options.track_running_stats
                      ? buffer("running_var", per_feature(num_features, 1, where), where)
                      : Parameter()),
      num_batches_tracked(options.track_running_stats
                              ? buffer("num_batches_tracked", full({}, 0), where)
                              : Parameter()),
      num_features_(num_features),
      options_(options) {}

Tensor BatchNorm2d::forward(Tensor input) const {
  const Op op("batch_norm", Location::unknown(), {{"input", input}});
  op.require_rank("input", input, 4, "[N, C, H, W]");
  if (input.size(1) != num_features_) {
    op.fail<ShapeError>(
        fmt::format("input has {} channels but the layer expects {}", input.size(1), num_features_),
        "make num_features match the layer before it");
  }
  const bool is_training = training();
  const Tensor batches =
      is_training && options_.track_running_stats ? num_batches_tracked + 1 : Tensor();
  Tensor out = batch_norm(input, running_mean, running_var, weight, bias,
                          {.training = is_training || !options_.track_running_stats,
                           .momentum = options_.momentum,
                           .eps = options_.eps});
  if (batches.defined()) num_batches_tracked.assign(batches);
  return out;
}

Tensor MaxPool2d::forward(Tensor input) const { return max_pool2d(input, kernel_size_, options_); }
Tensor Flatten::forward(Tensor input) const { return input.flatten(start_dim_, end_dim_); }
Tensor ReLU::forward(Tensor input) const { return relu(std::move(input)); }
Tensor SELU::forward(Tensor input) const { return selu(std::move(input)); }
Tensor Sigmoid::forward(Tensor input) const { return sigmoid(std::move(input)); }
Tensor Tanh::forward(Tensor input) const { return tanh(std::move(input)); }
Tensor Softmax::forward(Tensor input) const { return softmax(input, dim_); }

}  // namespace spool::nn
