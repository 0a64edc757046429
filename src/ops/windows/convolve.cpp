// A convolution relates three tensors: an image x, a weight w and an image y. Each of the three
// passes gives one of them from the other two, and is linear in both, so the gradients of every
// pass are the other two passes. That makes every order of derivative a fast kernel.
//
// Kernels know two dims. One dim is an image of one row, and three are folded into two.

#include "ops/windows/convolve.hpp"

#include "core/sizes.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

/// y from x, or with `transposed`, x from y. `size` is the result's, which strides leave open.
Tensor convolved(const Convolution& conv, bool transposed, Pair size, const Tensor& image,
                 const Tensor& w, const Tensor& bias = {});
Tensor weight_from(const Convolution& conv, const Tensor& x, const Tensor& y);

Tensor room_for_weight(const Convolution& conv, const Tensor& x, const Tensor& y) {
  const Shape shape = {y.size(1), x.size(1) / conv.groups, conv.kernel[0], conv.kernel[1]};
  return allocate(shape, x.dtype(), x.device(), backend_for(x.device()).filter_order());
}

/// Where the weight differs between samples, each sample's channels are groups of their own.
Convolution with_groups_for(const Batch& batch, Convolution conv) {
  conv.groups *= batch.size();
  return conv;
}

/// Its inputs are images, the weight and perhaps a bias.
struct Conv {
  Tensor run(const Op& op) const {
    const std::int64_t channels = transposed ? op[1].size(1) * conv.groups : op[1].size(0);
    Tensor out =
        op.allocate({op[0].size(0), channels, size[0], size[1]}, op[0].dtype(), channels_last(4));
    transposed ? launch(kernel::ConvTranspose{conv, op[0], op[1], op[2], out})
               : launch(kernel::Conv{conv, op[0], op[1], op[2], out});
    return out;
  }

  static Slots needs(std::size_t input) { return std::array<Slots, 3>{arg1, arg0, 0}[input]; }

  void vjp(Step& step) const {
    const Tensor& g = step.gradient;
    const Tensor& image = step.input(0);
    if (step.wants(2)) step.give(2, sum(g, {0, 2, 3}));
    if (step.wants(0))
      step.give(0, convolved(conv, !transposed, planes_of(step.shape_of(0)), g, step.input(1)));
    if (step.wants(1))
      step.give(1, transposed ? weight_from(conv, g, image) : weight_from(conv, image, g));
  }

  bool fused_vjp(Step& step) const {
    if (transposed || !step.wants(0) || !step.wants(1)) return false;
    const Tensor& g = step.gradient;
    const Tensor& x = step.input(0);
    if (step.wants(2)) step.give(2, sum(g, {0, 2, 3}));
    Tensor dx = allocate(x.shape(), g.dtype(), g.device(), channels_last(4));
    Tensor dw = room_for_weight(conv, x, g);
    launch(g.device(), kernel::ConvGradients{conv, x, step.input(1), g, dx, dw});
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

  [[nodiscard]] std::string attributes() const {
    return fmt::format("{}, groups={}", describe(conv), conv.groups);
  }

  Convolution conv;
  bool transposed;
  Pair size;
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
        step.give(i, convolved(conv, i == 0, planes_of(step.shape_of(i)), step.input(1 - i),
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

Tensor convolved(const Convolution& conv, bool transposed, Pair size, const Tensor& image,
                 const Tensor& w, const Tensor& bias) {
  const Op op(transposed ? "conv_transpose2d" : "conv2d", Location::unknown(),
              {{"input", image}, {"weight", w}, optional_arg("bias", bias)});
  return op.apply(Conv{conv, transposed, size});
}

Tensor weight_from(const Convolution& conv, const Tensor& x, const Tensor& y) {
  const Op op("conv2d_weight_gradient", Location::unknown(), {{"input", x}, {"gradient", y}});
  return op.apply(ConvWeight{conv});
}

/// From a volume [N, D, H, W, groups, C], the padded slices that each of `depth` outputs sees, as
/// [N, depth, H, W, groups, tap, C].
struct FoldDepth {
  /// Calls `visit(slices of the volume x, their place in folded)` for each tap.
  template <class Visit>
  void for_each_tap(const Shape& x, const Tensor& folded, const Visit& visit) const {
    const Tensor inside = folded.slice(2, s.padding[1], s.padding[1] + x[2])
                              .slice(3, s.padding[2], s.padding[2] + x[3]);
    for (std::int64_t tap = 0; tap < s.kernel[0]; ++tap) {
      const std::int64_t start = (tap * s.dilation[0]) - s.padding[0];
      const auto reaching = [&](std::int64_t bound) {
        return std::clamp<std::int64_t>(ceil_div(bound - start, s.stride[0]), 0, depth);
      };
      if (reaching(0) == reaching(x[1])) continue;
      visit(Slice{1, start + (reaching(0) * s.stride[0]), s.stride[0]},
            inside.select(5, tap).slice(1, reaching(0), reaching(x[1])));
    }
  }

  Tensor run(const Op& op) const {
    const Shape& x = op[0].shape();
    Tensor out = op.allocate({x[0], depth, x[2] + (2 * s.padding[1]), x[3] + (2 * s.padding[2]),
                              x[4], s.kernel[0], x[5]},
                             op[0].dtype());
    if (s.padding != Dims(0, 0, 0)) launch(kernel::Fill{0, out});
    for_each_tap(x, out, [&](const Slice& slice, const Tensor& place) {
      launch(kernel::Copy{narrowed(op[0], 1, slice.start, place.size(1), slice.step), place});
    });
    return out;
  }

  void vjp(Step& step) const {
    const Tensor& g = step.gradient;
    Tensor total = zeros(step.shape_of(0), {g.dtype(), g.device()});
    for_each_tap(step.shape_of(0), g, [&](const Slice& slice, const Tensor& place) {
      total = add_to_slice(std::move(total), slice, place);
    });
    step.give(0, std::move(total));
  }

  Tensors batch(Batch& batch) const { return batch.merge(*this); }

  Sliding s;
  std::int64_t depth;
};

/// The last two of `size`. One axis is a row of an image.
Pair last_two(const Dims& size) { return {size.size() > 1 ? size[-2] : 1, size[-1]}; }

}  // namespace

Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias,
                const Sliding& sliding, std::int64_t groups, const Dims& size) {
  Sliding own = sliding;
  const auto planes = [&](const Tensor& x, const Tensor& w, const Tensor& b) {
    return convolved({own.planar(), x.size(1) / w.size(1)}, false, last_two(size), x, w, b);
  };
  if (sliding.axes() == 1) return planes(input.unsqueeze(2), weight.unsqueeze(2), bias).squeeze(2);
  if (sliding.axes() == 2) return planes(input, weight, bias);

  // The slices that one output slice sees become its channels, within each group. A depthwise
  // convolution stays one: each tap has groups of its own, and their outputs are added, unless 16
  // bits would round those.
  const Shape& x = input.shape();
  const bool is_depthwise =
      groups > 1 && groups == x[1] && groups == weight.size(0) && element_size(input.dtype()) > 2;
  const std::int64_t parts = is_depthwise ? 1 : groups;
  const Tensor volume = input.permute({0, 2, 3, 4, 1})
                            .contiguous()
                            .reshape({x[0], x[2], x[3], x[4], parts, x[1] / parts});
  const Tensor folded = Op("conv3d", Location::unknown(), {{"input", volume}})
                            .apply(FoldDepth{sliding, size[0]})
                            .flatten(4)
                            .flatten(0, 1)
                            .permute({0, 3, 1, 2});
  own.padding = {0, 0, 0};
  if (!is_depthwise) {
    return planes(folded, weight.transpose(1, 2).flatten(1, 2), bias)
        .reshape({x[0], size[0], weight.size(0), size[1], size[2]})
        .transpose(1, 2);
  }
  const Tensor taps =
      planes(folded, weight.permute({2, 0, 1, 3, 4}).flatten(0, 1), {}).permute({0, 2, 3, 1});
  const Tensors each =
      chunk(taps.reshape({x[0], size[0], size[1], size[2], taps.size(3)}), sliding.kernel[0], 4);
  Tensor out = bias.defined() ? each.front() + bias : each.front();
  for (std::size_t tap = 1; tap < each.size(); ++tap) out += each[tap];
  return out.permute({0, 4, 1, 2, 3});
}

Tensor convolve_transposed(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Sliding& sliding, std::int64_t groups, const Dims& size) {
  const auto planes = [&](const Tensor& y, const Tensor& w, const Tensor& b) {
    return convolved({sliding.planar(), groups}, true, last_two(size), y, w, b);
  };
  if (sliding.axes() == 1) return planes(input.unsqueeze(2), weight.unsqueeze(2), bias).squeeze(2);
  if (sliding.axes() == 2) return planes(input, weight, bias);

  // Each input slice gives one output slice for each tap, and those that overlap are added.
  const std::int64_t batch = input.size(0);
  const std::int64_t each = weight.size(1);
  const Tensor taps =
      planes(in_arithmetic_type(input).transpose(1, 2).flatten(0, 1),
             in_arithmetic_type(weight).transpose(1, 2).flatten(1, 2), {})
          .permute({0, 2, 3, 1})
          .reshape({batch, input.size(2), size[1], size[2], groups, sliding.kernel[0], each});
  const std::int64_t border = sliding.padding[0];
  Tensor volume = zeros({batch, size[0] + (2 * border), size[1], size[2], groups, each},
                        {taps.dtype(), taps.device()});
  for (std::int64_t k = 0; k < sliding.kernel[0]; ++k)
    volume = add_to_slice(std::move(volume), {1, k * sliding.dilation[0], sliding.stride[0]},
                          taps.select(5, k));
  volume = volume.slice(1, border, border + size[0]).flatten(-2);
  if (bias.defined()) volume += bias;
  return volume.to(input.dtype()).permute({0, 4, 1, 2, 3});
}

}  // namespace spool::detail
