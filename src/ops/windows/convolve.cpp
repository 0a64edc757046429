// A convolution relates three tensors: an image x, a weight w and an image y. Each of the three
// passes gives one of them from the other two, and is linear in both, so the gradients of every
// pass are the other two passes. That makes every order of derivative a fast kernel.
//
// Kernels know two dims. One dim is an image of one row, and three are folded into two.

#include "ops/windows/convolve.hpp"

#include "core/sizes.hpp"
#include "ops/moves/slicing.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

/// One convolution, with the shapes that its strides would otherwise leave open.
struct Plan {
  Convolution conv;
  std::array<std::int64_t, 4> x;
  std::array<std::int64_t, 4> w;
  std::array<std::int64_t, 4> y;
};

Tensor x_from(const Plan& plan, const Tensor& y, const Tensor& w, const Tensor& bias = {});
Tensor w_from(const Plan& plan, const Tensor& x, const Tensor& y);

enum Argument : std::uint8_t { image_arg, weight_arg, bias_arg };

/// `t` if a tape follows `other`, whose gradient needs it.
Tensor if_followed(const Tensor& other, const Tensor& t) {
  return is_followed(other) ? t : Tensor();
}

void give_gradients_of_y(Step& step, const Plan& plan) {
  const Tensor& x = step.saved[image_arg];
  const Tensor& w = step.saved[weight_arg];
  const Tensor& g = step.gradient;
  if (step.wants(bias_arg)) step.give(bias_arg, sum(g, {0, 2, 3}));
  if (step.wants(image_arg) && step.wants(weight_arg) && !is_followed(g) && !is_followed(x) &&
      !is_followed(w)) {
    Tensor dx = allocate(plan.x, g.dtype(), g.device(), channels_last(4));
    Tensor dw = allocate(plan.w, g.dtype(), g.device(), backend_for(g.device()).filter_order());
    launch(kernel::ConvGradients{plan.conv, x, w, g, dx, dw});
    step.give(image_arg, std::move(dx));
    step.give(weight_arg, std::move(dw));
    return;
  }
  if (step.wants(image_arg)) step.give(image_arg, x_from(plan, g, w));
  if (step.wants(weight_arg)) step.give(weight_arg, w_from(plan, x, g));
}

Tensor y_from(const Plan& plan, const Tensor& x, const Tensor& w, const Tensor& bias = {}) {
  const Op op("conv2d", Location::unknown(),
              {{"input", x}, {"weight", w}, optional_arg("bias", bias)});
  Tensor y = op.allocate(plan.y, x.dtype(), channels_last(4));
  launch(kernel::Conv{plan.conv, x, w, bias, y});
  return op.record_jointly(y, {if_followed(w, x), if_followed(x, w)},
                           [plan](Step& step) { give_gradients_of_y(step, plan); });
}

Tensor x_from(const Plan& plan, const Tensor& y, const Tensor& w, const Tensor& bias) {
  const Op op("conv_transpose2d", Location::unknown(),
              {{"input", y}, {"weight", w}, optional_arg("bias", bias)});
  Tensor x = op.allocate(plan.x, y.dtype(), channels_last(4));
  launch(kernel::ConvTranspose{plan.conv, y, w, bias, x});
  return op.record_jointly(x, {if_followed(w, y), if_followed(y, w)}, [plan](Step& step) {
    const Tensor& g = step.gradient;
    if (step.wants(bias_arg)) step.give(bias_arg, sum(g, {0, 2, 3}));
    if (step.wants(image_arg)) step.give(image_arg, y_from(plan, g, step.saved[weight_arg]));
    if (step.wants(weight_arg)) step.give(weight_arg, w_from(plan, g, step.saved[image_arg]));
  });
}

Tensor w_from(const Plan& plan, const Tensor& x, const Tensor& y) {
  const Op op("conv2d_weight_gradient", Location::unknown(), {{"input", x}, {"gradient", y}});
  Tensor w = op.allocate(plan.w, x.dtype(), backend_for(op.device()).filter_order());
  launch(kernel::ConvWeightGradient{plan.conv, x, y, w});
  return op.record(
      w, rule({y}, [plan](const Tensor& g, const Tensor& y) { return x_from(plan, y, g); }),
      rule({x}, [plan](const Tensor& g, const Tensor& x) { return y_from(plan, x, g); }));
}

Plan plan_for(const Sliding& sliding, std::int64_t groups, const Shape& x, const Shape& w,
              const Shape& y) {
  const auto four = [](const Shape& s) { return std::array{s[0], s[1], s[2], s[3]}; };
  return {{sliding.planar(), groups}, four(x), four(w), four(y)};
}

/// From `volume` [N, D, H, W, groups, C], the padded slices that each of `depth` outputs sees, as
/// [N, depth, H, W, groups, tap, C].
Tensor fold_depth(const Tensor& volume, const Sliding& sliding, std::int64_t depth) {
  const Op op("conv3d", Location::unknown(), {{"input", volume}});
  const Shape x = volume.shape();
  // Calls `visit(slices of the volume, their place in folded)` for each tap.
  const auto for_each_tap = [x, s = sliding, depth](const Tensor& folded, const auto& visit) {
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
  };
  Tensor out = op.allocate({x[0], depth, x[2] + (2 * sliding.padding[1]),
                            x[3] + (2 * sliding.padding[2]), x[4], sliding.kernel[0], x[5]},
                           volume.dtype());
  if (sliding.padding != Dims(0, 0, 0)) launch(kernel::Fill{0, out});
  for_each_tap(out, [&](const Slice& slice, const Tensor& place) {
    launch(kernel::Copy{narrowed(volume, 1, slice.start, place.size(1), slice.step), place});
  });
  return op.record(out, rule([for_each_tap, x](const Tensor& g) {
                     Tensor total = zeros(x, {g.dtype(), g.device()});
                     for_each_tap(g, [&](const Slice& slice, const Tensor& place) {
                       total = add_to_slice(std::move(total), slice, place);
                     });
                     return total;
                   }));
}

/// Images [N, C, H, W] with other channels, and the last two of `size`.
Shape resized(const Tensor& images, std::int64_t channels, const Dims& size) {
  return {images.size(0), channels, size.size() > 1 ? size[-2] : 1, size[-1]};
}

}  // namespace

Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias,
                const Sliding& sliding, std::int64_t groups, const Dims& size) {
  Sliding own = sliding;
  const auto planes = [&](const Tensor& x, const Tensor& w, const Tensor& b) {
    return y_from(
        plan_for(own, x.size(1) / w.size(1), x.shape(), w.shape(), resized(x, w.size(0), size)), x,
        w, b);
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
  const Tensor folded =
      fold_depth(volume, sliding, size[0]).flatten(4).flatten(0, 1).permute({0, 3, 1, 2});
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
    return x_from(
        plan_for(sliding, groups, resized(y, w.size(1) * groups, size), w.shape(), y.shape()), y, w,
        b);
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
