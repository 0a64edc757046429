// The norms that treat each sample by itself. Each sees its input as a matrix, and normalises the
// rows.

#include <array>
#include <cfloat>

#include "ops/channel_norm_op.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// The rule in public ops. The scales are a second output, so that it needs nothing but the
/// outputs; they get a gradient, `of_scales`, only when a rule like this one is differentiated.
Tensor differentiable_gradient(const RowNorm& norm, const Tensor& g, const Tensor& of_scales,
                               const Tensor& y, const Tensor& scales) {
  const auto average = [](const Tensor& t) { return mean(t, 1, {.keepdim = true}); };
  Tensor along = of_scales.defined() ? of_scales * scales / y.size(1) : Tensor();
  if (!g.defined()) return -y * along * scales;
  along = along.defined() ? along + average(g * y) : average(g * y);
  return ((norm.centred ? g - average(g) : g) - (y * along)) * scales;
}

/// `input` in its arithmetic type, with each run of `size` elements normalised.
Tensor normalized(const char* name, const Tensor& input, std::int64_t size, const RowNorm& norm) {
  if (input.numel() == 0) return in_arithmetic_type(input);
  const Tensor x = in_arithmetic_type(input).reshape({-1, size});
  const Op op(name, Location::unknown(), {{"input", x}});
  Tensor y = op.allocate(x.shape(), x.dtype());
  Tensor scales = op.allocate({x.size(0), 1}, x.dtype());
  op.backend().normalize_rows(norm, widened(x, row_major(2)), y, scales);
  op.record_jointly(std::array{&y, &scales}, {y, scales}, [norm](Step& step) {
    const Tensor& y = step.saved[0];
    const Tensor& scales = step.saved[1];
    const Tensor of_scales = step.later_gradient(1);
    if (of_scales.defined() || is_followed(step.gradient) || is_followed(y)) {
      step.give(0, differentiable_gradient(norm, step.gradient, of_scales, y, scales));
      return;
    }
    Tensor dx = allocate(y.shape(), y.dtype(), y.device());
    backend_for(y.device())
        .normalize_rows_gradient(norm, widened(step.gradient, row_major(2)), y, scales, dx);
    step.give(0, std::move(dx));
  });
  return y.reshape(input.shape());
}

Tensor affine(Tensor x, const Tensor& weight, const Tensor& bias, DType dtype) {
  if (weight.defined()) x *= weight;
  if (bias.defined()) x += bias;
  return x.to(dtype);
}

void require_eps(const Op& op, double eps) {
  op.require_finite("eps", eps);
  if (eps < 0) op.fail<ValueError>(fmt::format("eps is {}, but may not be negative", eps));
}

Tensor over_last_dims(const char* name, const Tensor& input, const Shape& shape,
                      const Tensor& weight, const Tensor& bias, const RowNorm& norm,
                      Location where) {
  const Op op(name, where,
              {{"input", input}, optional_arg("weight", weight), optional_arg("bias", bias)});
  if (op.raises())
    return over_last_dims(name, op.raised(input), shape, op.raised(weight), op.raised(bias), norm,
                          Location::unknown());
  op.require_same_floating_dtype();
  require_eps(op, norm.eps);
  if (shape.empty() || std::ssize(shape) > input.dim() ||
      !std::equal(shape.begin(), shape.end(), input.shape().end() - shape.size())) {
    op.fail<ShapeError>(
        fmt::format("normalized_shape is {}, but must be the last sizes of input", shape),
        "it holds sizes and not dims; to normalise another dim, move it last");
  }
  for (const Arg& arg : {optional_arg("weight", weight), optional_arg("bias", bias)}) {
    if (arg.tensor != nullptr && arg.tensor->shape() != shape)
      op.fail<ShapeError>(fmt::format("{} is {}, but normalized_shape is {}", arg.name,
                                      arg.tensor->shape(), shape));
  }
  return affine(normalized(name, input, checked_numel(shape), norm), weight, bias, input.dtype());
}

/// The number of values that one channel of one sample has.
std::int64_t spatial_size(const Tensor& input) { return lines_along(input.shape(), 1).inner; }

/// Moves the running statistics towards the mean of the samples' own, in the channels where both
/// stay finite.
void update_running(const Tensor& input, const Parameter& running_mean,
                    const Parameter& running_var, double momentum) {
  const Tensor x = in_arithmetic_type(input.detach()).flatten(2);
  const auto moved = [&](const Parameter& running, const Tensor& each) {
    return lerp(running.detach(), mean(each, 0), momentum).to(running.dtype());
  };
  const Tensor next_mean = moved(running_mean, mean(x, 2));
  const Tensor next_var = moved(running_var, var(x, 2));
  const Tensor sound = isfinite(next_mean) && isfinite(next_var);
  const Tensor kept_mean = conformed(where(sound, next_mean, running_mean.detach()), next_mean);
  const Tensor kept_var = conformed(where(sound, next_var, running_var.detach()), next_var);
  running_mean.assign(kept_mean);
  running_var.assign(kept_var);
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, const LayerNormOptions& options, Location where) {
  return over_last_dims("layer_norm", input, normalized_shape, weight, bias, {true, options.eps},
                        where);
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                const RmsNormOptions& options, Location where) {
  const double epsilon =
      input.defined() && input.dtype() == DType::float64 ? DBL_EPSILON : FLT_EPSILON;
  return over_last_dims("rms_norm", input, normalized_shape, weight, {},
                        {false, options.eps.value_or(epsilon)}, where);
}

Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, const GroupNormOptions& options, Location where) {
  const Op op("group_norm", where,
              {{"input", input}, optional_arg("weight", weight), optional_arg("bias", bias)});
  if (op.raises())
    return group_norm(op.raised(input), num_groups, op.raised(weight), op.raised(bias), options);
  op.require_same_floating_dtype();
  require_eps(op, options.eps);
  if (input.dim() < 2)
    op.fail<ShapeError>(fmt::format("input has rank {}, but must be [N, C, ...]", input.dim()));
  const std::int64_t channels = input.shape()[1];
  if (num_groups < 1)
    op.fail<ValueError>(fmt::format("num_groups is {}, but must be at least 1", num_groups));
  if (channels % num_groups != 0)
    op.fail<ShapeError>(
        fmt::format("input's {} channels do not split into {} groups", channels, num_groups));
  op.require_vector("weight", weight, channels, "channel of input");
  op.require_vector("bias", bias, channels, "channel of input");
  return affine(normalized("group_norm", input, channels / num_groups * spatial_size(input),
                           {true, options.eps}),
                per_channel(weight, input), per_channel(bias, input), input.dtype());
}

Tensor instance_norm(const Tensor& input, const TensorArg& running_mean,
                     const TensorArg& running_var, const Tensor& weight, const Tensor& bias,
                     const InstanceNormOptions& options, Location where) {
  const BatchNormOptions same = {options.use_input_stats, options.momentum, options.eps};
  const ChannelNormOp op("instance_norm", where, input, running_mean, running_var, weight, bias,
                         same);
  if (input.dim() < 3) op.require_rank("input", input, 3, "[N, C, L, ...]");
  if (!options.use_input_stats)
    return batch_norm(input, running_mean, running_var, weight, bias, same);
  if (spatial_size(input) < 2) {
    op.fail<ValueError>(fmt::format("each channel of a sample needs at least 2 values, but has {}",
                                    spatial_size(input)),
                        "use larger images, or fewer layers that shrink them");
  }
  Tensor out = affine(normalized("instance_norm", input, spatial_size(input), {true, options.eps}),
                      per_channel(weight, input), per_channel(bias, input), input.dtype());
  if (op.norm.running_mean.defined() && input.numel() > 0)
    update_running(input, *running_mean.parameter, *running_var.parameter, options.momentum);
  return out;
}

}  // namespace spool
