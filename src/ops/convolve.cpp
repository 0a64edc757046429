// A convolution relates three tensors: an image x, a weight w and an image y. Each of the three
// passes gives one of them from the other two, and is linear in both, so the gradients of every
// pass are the other two passes. That makes every order of derivative a fast kernel.
//
// Kernels know two dims. One dim is an image of one row, and three are folded into two.

#include "ops/convolve.hpp"

#include "ops/slicing.hpp"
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

constexpr auto sum_each_channel = [](const Tensor& g) { return sum(g, {0, 2, 3}); };

Tensor y_from(const Plan& plan, const Tensor& x, const Tensor& w, const Tensor& bias = {}) {
  const Op op("conv2d", Location::unknown(),
              {{"input", x}, {"weight", w}, optional_arg("bias", bias)});
  Tensor y = op.allocate(plan.y, x.dtype(), channels_last(4));
  op.backend().conv(plan.conv, x, w, bias, y);
  return op.record(
      y, rule({w}, [plan](const Tensor& g, const Tensor& w) { return x_from(plan, g, w); }),
      rule({x}, [plan](const Tensor& g, const Tensor& x) { return w_from(plan, x, g); }),
      rule(sum_each_channel));
}

Tensor x_from(const Plan& plan, const Tensor& y, const Tensor& w, const Tensor& bias) {
  const Op op("conv_transpose2d", Location::unknown(),
              {{"input", y}, {"weight", w}, optional_arg("bias", bias)});
  Tensor x = op.allocate(plan.x, y.dtype(), channels_last(4));
  op.backend().conv_transpose(plan.conv, y, w, bias, x);
  return op.record(
      x, rule({w}, [plan](const Tensor& g, const Tensor& w) { return y_from(plan, g, w); }),
      rule({y}, [plan](const Tensor& g, const Tensor& y) { return w_from(plan, g, y); }),
      rule(sum_each_channel));
}

Tensor w_from(const Plan& plan, const Tensor& x, const Tensor& y) {
  const Op op("conv2d_weight_gradient", Location::unknown(), {{"input", x}, {"gradient", y}});
  Tensor w = op.allocate(plan.w, x.dtype(), op.backend().filter_order());
  op.backend().conv_weight_gradient(plan.conv, x, y, w);
  return op.record(
      w, rule({y}, [plan](const Tensor& g, const Tensor& y) { return x_from(plan, y, g); }),
      rule({x}, [plan](const Tensor& g, const Tensor& x) { return y_from(plan, x, g); }));
}

Plan plan_for(const Sliding& sliding, std::int64_t groups, const Shape& x, const Shape& w,
              const Shape& y) {
  const auto four = [](const Shape& s) { return std::array{s[0], s[1], s[2], s[3]}; };
  return {{sliding.planar(), groups}, four(x), four(w), four(y)};
}

/// Images [N, C, H, W] with other channels, and the last two of `size`.
Shape resized(const Tensor& images, std::int64_t channels, const Dims& size) {
  return {images.size(0), channels, size.size() > 1 ? size[-2] : 1, size[-1]};
}

}  // namespace

Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias,
                const Sliding& sliding, std::int64_t groups, const Dims& size) {
  const auto planes = [&](const Tensor& x, const Tensor& w) {
    return y_from(plan_for(sliding, groups, x.shape(), w.shape(), resized(x, w.size(0), size)), x,
                  w, bias);
  };
  if (sliding.axes() == 1) return planes(input.unsqueeze(2), weight.unsqueeze(2)).squeeze(2);
  if (sliding.axes() == 2) return planes(input, weight);

  // The slices that one output slice sees become its channels, within each group.
  const Shape& x = input.shape();
  Tensor volume = input.permute({0, 2, 3, 4, 1})
                      .contiguous()
                      .reshape({x[0], x[2], x[3], x[4], groups, x[1] / groups});
  const std::int64_t border = sliding.padding[0];
  if (border > 0) volume = pad(volume, {0, 0, 0, 0, 0, 0, 0, 0, border, border});
  Tensors taps(sliding.kernel[0]);
  for (std::int64_t k = 0; k < std::ssize(taps); ++k) {
    const std::int64_t start = k * sliding.dilation[0];
    taps[k] =
        volume.slice(1, start, start + ((size[0] - 1) * sliding.stride[0]) + 1, sliding.stride[0]);
  }
  const Tensor folded = cat(taps, -1).flatten(-2).flatten(0, 1).permute({0, 3, 1, 2});
  return planes(folded, weight.transpose(1, 2).flatten(1, 2))
      .reshape({x[0], size[0], weight.size(0), size[1], size[2]})
      .transpose(1, 2);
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
