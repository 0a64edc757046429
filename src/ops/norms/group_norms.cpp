// The norms that treat each sample by itself. Each sees its input as [N, C, S], and is a group
// norm.

#include <array>
#include <cfloat>

#include "autograd/journal.hpp"
#include "ops/norms/channel_norm_op.hpp"
#include "ops/primitive.hpp"
#include "ops/reductions/range.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// Whether the kernels take images [N, C, S] as they lie.
bool suits_kernel(const Tensor& x) {
  constexpr std::int64_t large_enough = 64;  // To stay channels-last.
  return x.is_contiguous() || (x.size(2) >= large_enough && has_order(x, channels_last(3)));
}

/// Its inputs are the images, and perhaps a weight and a bias. Its second output is the statistics.
struct GroupNormalization {
  static Tensor laid_out(const Tensor& t) {
    if (!t.defined() || (t.dim() == 3 && suits_kernel(t))) return t;
    return packed(t, row_major(t.shape().size()), t.dtype());
  }

  std::array<Tensor, 2> run(const Op& op) const {
    const Tensor x = laid_out(op[0]);
    const Tensor y = allocate_like(x, x.dtype());
    const Tensor statistics = op.allocate({x.size(0), groups, 3}, arithmetic_type(x.dtype()));
    launch(kernel::GroupNorm{
        {groups, centred, eps, laid_out(op[1]), laid_out(op[2])}, x, statistics, y});
    return {y, statistics};
  }

  static Slots needs(std::size_t /*input*/) { return all_args | results(1, 2); }

  [[nodiscard]] Tensors composed(const Tensors& inputs) const {
    const Tensor x = in_arithmetic_type(inputs[0]);
    Tensor y =
        Standardized(x.reshape({x.size(0), groups, -1}), 2, centred, eps).values.reshape(x.shape());
    if (inputs[1].defined()) y *= inputs[1].unsqueeze(1);
    return {(inputs[2].defined() ? y + inputs[2].unsqueeze(1) : y).to(inputs[0].dtype())};
  }

  bool fused_vjp(Step& step) const {
    // An infinite input leaves an inverse deviation that is NaN, or if it is not centred, 0.
    const Tensor inverses = narrowed(step.output(1), 2, 1, 1);
    if (can_look_at(inverses) && !is_known_within(inverses, precision_of(inverses.dtype()).smallest,
                                                  largest_finite(inverses.dtype())))
      return false;
    const Tensor x = laid_out(step.input(0));
    Tensor dx = allocate_like(x, x.dtype());
    const Tensor daffine = step.wants(1) || step.wants(2)
                               ? allocate({2, x.size(1)}, inverses.dtype(), x.device())
                               : Tensor();
    launch(kernel::GroupNormGradient{{groups, centred, eps, laid_out(step.input(1))},
                                     packed(step.gradient, memory_order(x), x.dtype()),
                                     x,
                                     step.output(1),
                                     dx,
                                     daffine});
    if (step.wants(0)) step.give(0, std::move(dx));
    if (step.wants(1)) step.give(1, daffine.select(0, 0));
    if (step.wants(2)) step.give(2, daffine.select(0, 1));
    return true;
  }

  Tensors batch(Batch& batch) const {
    return batch.maps_only_first() ? batch.merge(*this) : batch.compose(*this);
  }

  [[nodiscard]] Attributes attributes() const {
    return named("groups", groups, "centred", centred, "eps", eps);
  }

  std::int64_t groups;
  bool centred;
  double eps;
};

/// Normalises `input`, seen as `shape` [N, C, S]. The weight and bias are of any shape.
Tensor normalized(const char* name, const Tensor& input, const Shape& shape, GroupNorm norm) {
  const auto flat = [](const Tensor& t) {
    return t.defined() ? in_arithmetic_type(t).reshape({t.numel()}) : t;
  };
  Tensor x = input.reshape(shape);
  norm.weight = flat(norm.weight);
  norm.bias = flat(norm.bias);
  if (x.numel() == 0) {
    for (const Tensor& vector : {norm.weight, norm.bias})
      x = vector.defined() ? x + vector.unsqueeze(1) : x;
    return x.reshape(input.shape()).to(input.dtype());
  }
  if (!suits_kernel(x)) x = x.contiguous();  // Once, and not again for the gradient.
  const Op op(name, Location::unknown(),
              {{"input", x}, optional_arg("weight", norm.weight), optional_arg("bias", norm.bias)});
  const Tensor y = op.apply(GroupNormalization{norm.groups, norm.centred, norm.eps})[0];
  return y.reshape(input.shape());
}

void require_eps(const Op& op, double eps) {
  op.require_finite("eps", eps);
  if (eps < 0) op.fail<ValueError>(fmt::format("eps is {}, but may not be negative", eps));
}

Tensor over_last_dims(const char* name, const Tensor& input, const Shape& shape,
                      const Tensor& weight, const Tensor& bias, bool centred, double eps,
                      Location where) {
  const Op op(name, where,
              {{"input", input}, optional_arg("weight", weight), optional_arg("bias", bias)});
  if (op.raises())
    return over_last_dims(name, op.raised(input), shape, op.raised(weight), op.raised(bias),
                          centred, eps, Location::unknown());
  op.require_same_floating_dtype();
  require_eps(op, eps);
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
  std::int64_t rows = 1;
  for (std::size_t d = 0; d + shape.size() < input.shape().size(); ++d) rows *= input.shape()[d];
  return op.whole(
      normalized(name, input, {rows, checked_numel(shape), 1}, {1, centred, eps, weight, bias}),
      "dims", shape.size(), "eps", eps);
}

/// The number of values that one channel of one sample has.
std::int64_t spatial_size(const Tensor& input) { return lines_along(input.shape(), 1).inner; }

/// Moves the running statistics towards the mean of the samples' own, as `RunningStatistics` does.
void update_running(const ChannelNormOp& op, const Tensor& input, const Parameter& running_mean,
                    const Parameter& running_var, double momentum) {
  Journal::require_untraced(running_mean);
  const Tensor x = in_arithmetic_type(input.detach()).flatten(2);
  const auto moved = [&](const Parameter& running, const Tensor& each) {
    return lerp(running.detach(), mean(each, 0), momentum).to(running.dtype());
  };
  const Tensor next_mean = moved(running_mean, mean(x, 2));
  const Tensor next_var = moved(running_var, var(x, 2));
  const Tensor sound = isfinite(next_mean);
  const Tensor held = where(isfinite(next_var), next_var, NAN);
  const Tensor kept_mean = conformed(where(sound, next_mean, running_mean.detach()), next_mean);
  const Tensor kept_var = conformed(where(sound, held, running_var.detach()), next_var);
  op.require_held(kept_var);
  running_mean.assign(kept_mean);
  running_var.assign(kept_var);
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, const LayerNormOptions& options, Location where) {
  return over_last_dims("layer_norm", input, normalized_shape, weight, bias, true, options.eps,
                        where);
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                const RMSNormOptions& options, Location where) {
  const double epsilon =
      input.defined() && input.dtype() == DType::float64 ? DBL_EPSILON : FLT_EPSILON;
  return over_last_dims("rms_norm", input, normalized_shape, weight, {}, false,
                        options.eps.value_or(epsilon), where);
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
  return op.whole(normalized("group_norm", input, {input.size(0), channels, spatial_size(input)},
                             {num_groups, true, options.eps, weight, bias}),
                  "groups", num_groups, "eps", options.eps);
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
  Tensor out =
      normalized("instance_norm", input, {input.size(0), input.size(1), spatial_size(input)},
                 {input.size(1), true, options.eps, weight, bias});
  if (running_mean.tensor->defined() && input.numel() > 0 && options.momentum > 0)
    update_running(op, input, *running_mean.parameter, *running_var.parameter, options.momentum);
  return op.whole(std::move(out), "eps", options.eps);
}

}  // namespace spool
