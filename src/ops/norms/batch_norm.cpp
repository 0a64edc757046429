#include "ops/norms/batch_norm.hpp"

#include "autograd/journal.hpp"
#include "core/dtype.hpp"
#include "ops/fused.hpp"
#include "ops/norms/channel_norm_op.hpp"
#include "ops/reductions/range.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::size_t input_arg = 0;
constexpr std::size_t weight_arg = 1;
constexpr std::size_t bias_arg = 2;

BatchStatistics room_for_statistics(const Tensor& x) {
  const auto vector = [&] {
    return allocate({x.shape()[1]}, arithmetic_type(x.dtype()), x.device());
  };
  return {vector(), vector(), vector(), vector(), {}, {}};
}

/// What the kernel gave, to the last bit, so that ReLU is flat in the same places.
Tensor output_again(const Tensor& x, const BatchNorm& norm) {
  const BatchStatistics statistics = room_for_statistics(x);
  Tensor y = allocate(x.shape(), x.dtype(), x.device(), channels_last(x.shape().size()));
  launch(kernel::BatchNorm{x, norm, &statistics, y});
  return y;
}

/// From the input, the weight and the bias.
Tensor composed_batch_norm(const Tensors& inputs, double eps) {
  const Tensor x = in_arithmetic_type(inputs[input_arg]);
  Tensor y = Standardized(x, without(row_major(x.shape().size()), 1), true, eps).values;
  if (inputs[weight_arg].defined()) y *= per_channel(inputs[weight_arg], x);
  if (inputs[bias_arg].defined()) y += per_channel(inputs[bias_arg], x);
  return y.to(inputs[input_arg].dtype());
}

void fused_gradients(Step& step, const Tensor& x, const BatchNorm& norm,
                     const BatchStatistics& statistics) {
  const Dims order = channels_last(x.shape().size());
  const Tensor g = std::move(step.gradient);
  Tensor dx;
  if (step.wants(input_arg)) {
    dx = is_exclusive(g) && has_order(g, order) ? g.detach()
                                                : allocate(x.shape(), x.dtype(), x.device(), order);
  }
  Tensor dweight = allocate_like(statistics.mean, statistics.mean.dtype());
  Tensor dbias = allocate_like(statistics.mean, statistics.mean.dtype());
  launch(kernel::BatchNormGradient{g, x, norm, statistics, dx, dweight, dbias});
  if (step.wants(input_arg)) step.give(input_arg, std::move(dx));
  if (step.wants(weight_arg)) step.give(weight_arg, std::move(dweight));
  if (step.wants(bias_arg)) step.give(bias_arg, std::move(dbias));
}

Tensor by_batch(const ChannelNormOp& gate, const Op& op, const Tensor& input, const BatchNorm& norm,
                const Parameter* running_mean, const Parameter* running_var) {
  const Shape channels = input.shape()[1];
  BatchStatistics statistics = room_for_statistics(input);
  if (norm.running_mean.defined()) {
    statistics.running_mean = op.allocate(channels, norm.running_mean.dtype());
    statistics.running_var = op.allocate(channels, norm.running_var.dtype());
  }
  Tensor out = op.allocate(input.shape(), input.dtype(), channels_last(input.shape().size()));
  launch(kernel::BatchNorm{input, norm, &statistics, out});
  if (norm.running_mean.defined()) gate.require_held(statistics.running_var);
  Tensor result = op.record_jointly(
      out,
      {input, norm.weight, norm.bias, statistics.mean, statistics.remainder,
       statistics.inverse_deviation, statistics.unit},
      [eps = norm.eps, rectifies = norm.rectifies](Step& step) {
        const Tensor& x = step.saved[0];
        const BatchNorm used = {step.saved[1], step.saved[2], {}, {}, 0, eps, rectifies};
        const BatchStatistics kept = {
            step.saved[3], step.saved[4], step.saved[5], step.saved[6], {}, {}};
        if (!needs_composed(step, 3, {step.gradient}) && !is_known_odd(kept.inverse_deviation))
          return fused_gradients(step, x, used, kept);
        const Tensor g =
            rectifies ? where(output_again(x, used) <= 0, 0, step.gradient) : step.gradient;
        give_through(step, 3, {g}, [eps](const Tensors& inputs) {
          return Tensors{composed_batch_norm(inputs, eps)};
        });
      });
  if (norm.running_mean.defined()) {
    Journal::assign(*running_mean, statistics.running_mean);
    Journal::assign(*running_var, statistics.running_var);
  }
  return result;
}

Tensor by_running_statistics(const Op& op, const Tensor& input, const BatchNorm& norm) {
  if (!op.is_recorded()) {
    Tensor out = op.allocate(input.shape(), input.dtype(), channels_last(input.shape().size()));
    launch(kernel::BatchNorm{input, norm, nullptr, out});
    return op.unrecorded(out);
  }
  Tensor scale = rsqrt(in_arithmetic_type(norm.running_var) + norm.eps);
  if (norm.weight.defined()) scale *= norm.weight;
  Tensor x = in_arithmetic_type(input);
  Tensor centre = norm.running_mean;
  if (!is_known_within(centre, -0x1p100, 0x1p100)) {  // By halves, their difference fits.
    x /= 2;
    centre = in_arithmetic_type(centre) / 2;
    scale *= 2;
  }
  Tensor out = (std::move(x) - per_channel(centre, input)) * per_channel(scale, input);
  if (norm.bias.defined()) out += per_channel(norm.bias, input);
  out = out.to(input.dtype());
  return norm.rectifies ? relu(std::move(out)) : out;
}

}  // namespace

Tensor detail::normalize_batch(const Tensor& input, const TensorArg& running_mean,
                               const TensorArg& running_var, const Tensor& weight,
                               const Tensor& bias, const BatchNormOptions& options, bool rectifies,
                               Location where) {
  const ChannelNormOp op("batch_norm", where, input, running_mean, running_var, weight, bias,
                         options);
  BatchNorm norm = op.norm;
  norm.rectifies = rectifies;
  if (!options.training) return by_running_statistics(op, input, norm);

  const std::int64_t channels = input.shape()[1];
  if (input.numel() / channels < 2) {
    op.fail<ValueError>(
        fmt::format("training needs at least 2 values for each channel, but input has {}",
                    input.numel() / channels),
        "use a larger batch or larger images, or drop a last batch of one");
  }
  if (!rectifies)
    return by_batch(op, op, input, norm, running_mean.parameter, running_var.parameter);
  const Op both("batch_norm_relu", Location::unknown(),
                {{"input", input},
                 optional_arg("weight", weight),
                 optional_arg("bias", bias),
                 optional_arg("running_mean", norm.running_mean),
                 optional_arg("running_var", norm.running_var)});
  return by_batch(op, both, input, norm, running_mean.parameter, running_var.parameter);
}

Tensor batch_norm(const Tensor& input, const TensorArg& running_mean, const TensorArg& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                  Location where) {
  return normalize_batch(input, running_mean, running_var, weight, bias, options, false, where);
}

}  // namespace spool
