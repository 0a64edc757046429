// A convolution relates three tensors: an image x, a weight w and an image y. Each of the three
// passes gives one of them from the other two, and is linear in both, so the gradients of every
// pass are the other two passes. That makes every order of derivative a fast kernel.
//
// Kernels know two dims and three. One dim is an image of one row.

#include "ops/windows/convolve.hpp"

#include "core/deferred_cat.hpp"
#include "ops/norms/fusion.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

/// y from x, or with `transposed`, x from y. `size` is the result's, which strides leave open.
Tensor convolved(const Convolution& conv, bool transposed, const Dims& size, const Tensor& image,
                 const Tensor& w, const Tensor& bias = {});
Tensor weight_from(const Convolution& conv, const Tensor& x, const Tensor& y);

Tensor room_for_weight(const Convolution& conv, const Tensor& x, const Tensor& y) {
  Shape shape = {y.size(1), x.size(1) / conv.groups};
  for (std::size_t axis = x.dim() - 2; axis-- > 0;) shape.push_back(conv.from_last(axis).kernel);
  return allocate(shape, x.dtype(), x.device(), backend_for(x.device()).filter_order(shape.size()));
}

/// It is in parts if `x` is.
Tensor room_for_gradient(const Tensor& x) {
  const auto like = [](const Tensor& t) {
    return allocate(t.shape(), t.dtype(), t.device(), channels_last(t.shape().size()));
  };
  Tensor whole = like(x);
  Tensors parts = parts_of(x);
  std::ranges::transform(parts, parts.begin(), like);
  if (!parts.empty()) defer_cat(whole, std::move(parts));
  return whole;
}

/// The sizes after the batch and the channels.
Dims extent_of(const Shape& images) { return without(without(images, 0), 0); }

Tensor bias_gradient(const Tensor& g) { return sum(g, without(row_major(g.shape().size()), 1)); }

/// Where the weight differs between samples, each sample's channels are groups of their own.
Convolution with_groups_for(const Batch& batch, Convolution conv) {
  conv.groups *= batch.size();
  return conv;
}

/// Its inputs are images, the weight and perhaps a bias.
struct Conv {
  Tensor run(const Op& op) const {
    if (op.has_deferred()) op.settle(transposed || parts_of(op[0]).empty() ? 0 : 1);
    const std::int64_t channels = transposed ? op[1].size(1) * conv.groups : op[1].size(0);
    const Shape shape = with_inserted(with_inserted(size, 0, channels), 0, op[0].size(0));
    Tensor out = op.allocate(shape, op[0].dtype(), channels_last(shape.size()));
    transposed ? launch(kernel::ConvTranspose{conv, op[0], op[1], op[2], out})
               : convolve_into(op, conv, out);
    return out;
  }

  static Slots needs(std::size_t input) { return std::array<Slots, 3>{arg1, arg0, 0}[input]; }

  void vjp(Step& step) const {
    const Tensor& g = step.gradient;
    const Tensor& image = step.input(0);
    if (step.wants(2)) step.give(2, bias_gradient(g));
    if (step.wants(0))
      step.give(0, convolved(conv, !transposed, extent_of(step.shape_of(0)), g, step.input(1)));
    if (step.wants(1))
      step.give(1, transposed ? weight_from(conv, g, image) : weight_from(conv, image, g));
  }

  bool fused_vjp(Step& step) const {
    if (!step.wants(0) || !step.wants(1)) return false;
    const Tensor& g = step.gradient;
    const Tensor& x = step.input(0);
    if (step.wants(2)) step.give(2, bias_gradient(g));
    Tensor dx = room_for_gradient(x);
    Tensor dw = transposed ? room_for_weight(conv, g, x) : room_for_weight(conv, x, g);
    transposed
        ? launch(g.device(), kernel::ConvTransposeGradients{conv, x, step.input(1), g, dx, dw})
        : launch(g.device(), kernel::ConvGradients{conv, x, step.input(1), g, dx, dw});
    step.give(0, std::move(dx));
    step.give(1, std::move(dw));
    return true;
  }

  Tensors batch(Batch& batch) const {
    if (batch.maps_only_first()) return batch.merge(*this);
    batch.fold(0, 1);
    batch.fold(1, 0);
    batch.fold(2, 0);
    return {
        batch.unfolded(batch.apply(Conv{with_groups_for(batch, conv), transposed, size})[0], 1)};
  }

  [[nodiscard]] Attributes attributes() const {
    const auto each = [&](std::int64_t Axis::* part) {
      Dims all;
      for (std::size_t axis = size.size(); axis-- > 0;) all.push_back(conv.from_last(axis).*part);
      return all;
    };
    return named("kernel", each(&Axis::kernel), "stride", each(&Axis::stride), "padding",
                 each(&Axis::padding), "dilation", each(&Axis::dilation), "groups", conv.groups,
                 "transposed", transposed);
  }

  Convolution conv;
  bool transposed;
  Dims size;
};

/// Its inputs are x and y.
struct ConvWeight {
  Tensor run(const Op& op) const {
    Tensor w = room_for_weight(conv, op[0], op[1]);
    launch(kernel::ConvWeightGradient{conv, op[0], op[1], w});
    return w;
  }

  static Slots needs(std::size_t input) { return input == 0 ? arg1 : arg0; }

  void vjp(Step& step) const {
    for (const std::size_t i : {0, 1}) {
      if (step.wants(i))
        step.give(i, convolved(conv, i == 0, extent_of(step.shape_of(i)), step.input(1 - i),
                               step.gradient));
    }
  }

  Tensors batch(Batch& batch) const {
    batch.fold(0, 1);
    batch.fold(1, 1);
    return batch.apply(ConvWeight{with_groups_for(batch, conv)});
  }

  Convolution conv;
};

Tensor convolved(const Convolution& conv, bool transposed, const Dims& size, const Tensor& image,
                 const Tensor& w, const Tensor& bias) {
  constexpr std::array names = {"conv2d", "conv_transpose2d", "conv3d", "conv_transpose3d"};
  const Op op(names.at((2 * (size.size() - 2)) + (transposed ? 1 : 0)), Location::unknown(),
              {{"input", image}, {"weight", w}, optional_arg("bias", bias)}, Op::Fusing());
  return op.apply(Conv{conv, transposed, size});
}

Tensor weight_from(const Convolution& conv, const Tensor& x, const Tensor& y) {
  const Op op(x.dim() == 5 ? "conv3d_weight_gradient" : "conv2d_weight_gradient",
              Location::unknown(), {{"input", x}, {"gradient", y}});
  return op.apply(ConvWeight{conv});
}

Tensor along_any_axes(const Sliding& s, std::int64_t groups, bool transposed, const Dims& size,
                      const Tensor& input, const Tensor& weight, const Tensor& bias) {
  Convolution conv = {s.planar(), groups};
  if (s.axes() == 3) conv.depth = {s.kernel[0], s.stride[0], s.padding[0], s.dilation[0]};
  if (s.axes() > 1) return convolved(conv, transposed, size, input, weight, bias);
  return convolved(conv, transposed, {1, size[0]}, input.unsqueeze(2), weight.unsqueeze(2), bias)
      .squeeze(2);
}

}  // namespace

Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias,
                const Sliding& sliding, std::int64_t groups, const Dims& size) {
  return along_any_axes(sliding, groups, false, size, input, weight, bias);
}

Tensor convolve_transposed(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Sliding& sliding, std::int64_t groups, const Dims& size) {
  return along_any_axes(sliding, groups, true, size, input, weight, bias);
}

}  // namespace spool::detail
