#include "autograd/journal.hpp"
#include "core/dtype.hpp"
#include "ops/channel_norm_op.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::size_t input_arg = 0;
constexpr std::size_t weight_arg = 1;
constexpr std::size_t bias_arg = 2;

/// The training rule in public ops, for when it is itself being recorded.
void differentiable_gradients(Step& step, const Tensor& input, const Tensor& weight, double eps) {
  const Tensor x = input.to(arithmetic_type(input.dtype()));
  const Tensor g = step.gradient.to(x.dtype());
  const Dims others = without(row_major(x.shape().size()), 1);
  const auto average = [&](const Tensor& t) { return mean(t, others, {.keepdim = true}); };
  const Tensor centred = x - average(x);
  const Tensor inverse_deviation = rsqrt(average(square(centred)) + eps);
  const Tensor normal = centred * inverse_deviation;
  if (step.wants(input_arg)) {
    const Tensor dx = (g - average(g) - (normal * average(g * normal))) * inverse_deviation;
    step.give(input_arg, weight.defined() ? dx * per_channel(weight, x) : dx);
  }
  if (step.wants(weight_arg)) step.give(weight_arg, sum(g * normal, others));
  if (step.wants(bias_arg)) step.give(bias_arg, sum(g, others));
}

void fused_gradients(Step& step, const Tensor& x, const Tensor& weight,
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
  backend_for(x.device()).batch_norm_gradient(g, x, weight, statistics, dx, dweight, dbias);
  if (step.wants(input_arg)) step.give(input_arg, std::move(dx));
  if (step.wants(weight_arg)) step.give(weight_arg, std::move(dweight));
  if (step.wants(bias_arg)) step.give(bias_arg, std::move(dbias));
}

Tensor by_batch(const Op& op, const Tensor& input, const BatchNorm& norm,
                const Parameter* running_mean, const Parameter* running_var) {
  const Shape channels = input.shape()[1];
  BatchStatistics statistics;
  statistics.mean = op.allocate(channels, arithmetic_type(input.dtype()));
  statistics.inverse_deviation = op.allocate(channels, arithmetic_type(input.dtype()));
  if (norm.running_mean.defined()) {
    statistics.running_mean = op.allocate(channels, norm.running_mean.dtype());
    statistics.running_var = op.allocate(channels, norm.running_var.dtype());
  }
  Tensor out = op.allocate(input.shape(), input.dtype(), channels_last(input.shape().size()));
  op.backend().batch_norm(input, norm, &statistics, out);
  Tensor result = op.record_jointly(
      out, {input, norm.weight, statistics.mean, statistics.inverse_deviation},
      [eps = norm.eps](Step& step) {
        const Tensor& x = step.saved[0];
        const Tensor& weight = step.saved[1];
        if (is_followed(step.gradient) || is_followed(x) || is_followed(weight)) {
          differentiable_gradients(step, x, weight, eps);
        } else {
          fused_gradients(step, x, weight, {step.saved[2], step.saved[3], {}, {}});
        }
      });
  if (norm.running_mean.defined()) {
    Journal::value_of(*running_mean) = statistics.running_mean;
    Journal::value_of(*running_var) = statistics.running_var;
  }
  return result;
}

Tensor by_running_statistics(const Op& op, const Tensor& input, const BatchNorm& norm) {
  if (!op.is_recorded()) {
    Tensor out = op.allocate(input.shape(), input.dtype(), channels_last(input.shape().size()));
    op.backend().batch_norm(input, norm, nullptr, out);
    op.require_sound(out);
    return out;
  }
  Tensor scale = rsqrt(in_arithmetic_type(norm.running_var) + norm.eps);
  if (norm.weight.defined()) scale *= norm.weight;
  Tensor out = (in_arithmetic_type(input) - per_channel(norm.running_mean, input)) *
               per_channel(scale, input);
  if (norm.bias.defined()) out += per_channel(norm.bias, input);
  return out.to(input.dtype());
}

}  // namespace

Tensor batch_norm(const Tensor& input, const TensorArg& running_mean, const TensorArg& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                  Location where) {
  const ChannelNormOp op("batch_norm", where, input, running_mean, running_var, weight, bias,
                         options);
  const BatchNorm& norm = op.norm;
  if (!options.training) return by_running_statistics(op, input, norm);

  const std::int64_t channels = input.shape()[1];
  if (input.numel() / channels < 2) {
    op.fail<ValueError>(
        fmt::format("training needs at least 2 values for each channel, but input has {}",
                    input.numel() / channels),
        "use a larger batch or larger images, or drop a last batch of one");
  }
  return by_batch(op, input, norm, running_mean.parameter, running_var.parameter);
}

}  // namespace spool
