#include "autograd/journal.hpp"
#include "core/dtype.hpp"
#include "ops/norms/channel_norm_op.hpp"
#include "ops/norms/fusion.hpp"
#include "ops/primitive.hpp"
#include "ops/reductions/range.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/normalization.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor room_for_images(const Tensor& x) {
  return allocate(x.shape(), x.dtype(), x.device(), channels_last(x.shape().size()));
}

/// What both primitives know. Their inputs are the images, and then the vectors of `BatchNorm`.
struct NormOfChannels {
  [[nodiscard]] BatchNorm with_vectors_of(const Op& op) const {
    return {op[1], op[2], op[3], op[4], momentum, eps};
  }

  /// Each sample's channels are channels of their own.
  template <class P>
  static Tensors apart(Batch& batch, const P& primitive) {
    batch.fold(0, 1);
    for (std::size_t vector = 1; vector < 5; ++vector) batch.fold(vector, 0);
    Tensors outputs = batch.apply(primitive);
    return {batch.unfolded(outputs.front(), 1)};
  }

  [[nodiscard]] Attributes attributes() const { return named("eps", eps); }

  double momentum;
  double eps;
};

Op norm_gate(const Tensors& x) {
  return {"batch_norm",
          Location::unknown(),
          {{"input", x[0]},
           optional_arg("weight", x[1]),
           optional_arg("bias", x[2]),
           optional_arg("running_mean", x[3]),
           optional_arg("running_var", x[4])},
          Op::Fusing()};
}

Tensor detached(const Tensor& t) { return t.defined() ? t.detach() : t; }

/// In training. Its later outputs are the members of `BatchStatistics`.
struct BatchNormalization : NormOfChannels {
  std::array<Tensor, 7> run(const Op& op) const {
    const Tensor& x = op[0];
    const Shape channels = x.shape()[1];
    const auto vector = [&] { return op.allocate(channels, arithmetic_type(x.dtype())); };
    const auto next = [&](const Tensor& t) {
      return t.defined() ? op.allocate(channels, t.dtype()) : t;
    };
    const BatchStatistics s = {vector(), vector(), vector(), vector(), next(op[3]), next(op[4])};
    const Tensor out = room_for_images(x);
    op.settle(1);
    measure_batch(x, with_vectors_of(op), s);
    normalize_into(out, x, {op[1], op[2], {}, {}, momentum, eps}, &s);
    return {out, s.mean, s.remainder, s.inverse_deviation, s.unit, s.running_mean, s.running_var};
  }

  static Slots needs(std::size_t /*input*/) { return arg0 | arg1 | arg2 | results(1, 5); }

  [[nodiscard]] Tensors composed(const Tensors& inputs) const {
    const Tensor x = in_arithmetic_type(inputs[0]);
    Tensor y = Standardized(x, without(row_major(x.shape().size()), 1), true, eps).values;
    if (inputs[1].defined()) y *= per_channel(inputs[1], x);
    if (inputs[2].defined()) y += per_channel(inputs[2], x);
    return {y.to(inputs[0].dtype())};
  }

  bool fused_vjp(Step& step) const {
    const BatchStatistics kept = {
        step.output(1), step.output(2), step.output(3), step.output(4), {}, {}};
    if (is_known_odd(kept.inverse_deviation)) return false;
    const Tensor& x = step.input(0);
    const Tensor g = std::move(step.gradient);
    const bool rectifies = take_relu_gradient(g, kept.mean);
    settle(g);
    Tensor dx;
    if (step.wants(0)) {
      const bool is_spare = is_exclusive(g) && has_order(g, channels_last(x.shape().size()));
      dx = is_spare ? g.detach() : room_for_images(x);
    }
    Tensor dweight = allocate_like(kept.mean, kept.mean.dtype());
    Tensor dbias = allocate_like(kept.mean, kept.mean.dtype());
    const BatchNorm norm = {step.input(1), step.input(2), {}, {}, 0, eps, rectifies};
    launch(g.device(), kernel::BatchNormGradient{g, x, norm, kept, dx, dweight, dbias});
    if (step.wants(0)) step.give(0, std::move(dx));
    if (step.wants(1)) step.give(1, std::move(dweight));
    if (step.wants(2)) step.give(2, std::move(dbias));
    return true;
  }

  Tensors batch(Batch& batch) const { return apart(batch, *this); }
};

/// In evaluation.
struct RunningNormalization : NormOfChannels {
  Tensor run(const Op& op) const {
    Tensor out = room_for_images(op[0]);
    if (fold_norm(op[0], with_vectors_of(op), out)) return out;
    op.settle();
    normalize_into(out, op[0], with_vectors_of(op), nullptr);
    return out;
  }

  static Slots needs(std::size_t /*input*/) { return all_args; }

  [[nodiscard]] Tensors composed(const Tensors& inputs) const {
    Tensor scale = rsqrt(in_arithmetic_type(inputs[4]) + eps);
    if (inputs[1].defined()) scale *= inputs[1];
    Tensor x = in_arithmetic_type(inputs[0]);
    Tensor centre = inputs[3];
    if (!is_known_within(centre, -0x1p100, 0x1p100)) {  // By halves, their difference fits.
      x /= 2;
      centre = in_arithmetic_type(centre) / 2;
      scale *= 2;
    }
    Tensor out = (std::move(x) - per_channel(centre, inputs[0])) * per_channel(scale, inputs[0]);
    if (inputs[2].defined()) out += per_channel(inputs[2], inputs[0]);
    return {out.to(inputs[0].dtype())};
  }

  Tensors batch(Batch& batch) const {
    return batch.maps_only_first() ? batch.merge(*this) : apart(batch, *this);
  }
};

}  // namespace

Tensor batch_norm(const Tensor& input, const TensorArg& running_mean, const TensorArg& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                  Location where) {
  const ChannelNormOp op("batch_norm", where, input, running_mean, running_var, weight, bias,
                         options);
  const NormOfChannels norm = {options.momentum, options.eps};
  if (!options.training) {
    // With no fused gradient, a tape is better off with the composed form from the start.
    const RunningNormalization running = {norm};
    return op.is_recorded() ? running.composed({input, weight, bias, op[3], op[4]}).front()
                            : op.apply(running);
  }
  const std::int64_t channels = input.shape()[1];
  if (input.numel() / channels < 2) {
    op.fail<ValueError>(
        fmt::format("training needs at least 2 values for each channel, but input has {}",
                    input.numel() / channels),
        "use a larger batch or larger images, or drop a last batch of one");
  }
  const Tensors inputs = {input, weight, bias, detached(op[3]), detached(op[4])};
  const auto outputs = norm_gate(inputs).apply(BatchNormalization{norm});
  if (op[3].defined()) {
    op.require_held(outputs[6]);
    Journal::assign(*running_mean.parameter, outputs[5]);
    Journal::assign(*running_var.parameter, outputs[6]);
  }
  return outputs[0];
}

}  // namespace spool
