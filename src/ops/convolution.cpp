// A convolution relates three tensors: an image x, a weight w and an image y. Each of the three
// passes gives one of them from the other two, and is linear in both, so the gradients of every
// pass are the other two passes. That makes every order of derivative a fast kernel.

#include "spool/ops/convolution.hpp"

#include "ops/window.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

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

/// The checks that both directions share. Fills in all of the plan but the images' shapes.
template <class Options>
Plan begin_plan(const Op& op, const Tensor& input, const Tensor& weight, const char* layout,
                const Options& options) {
  op.require_same_floating_dtype();
  require_images(op, input);
  op.require_rank("weight", weight, 4, layout);
  const Shape& w = weight.shape();
  if (weight.numel() == 0) op.fail<ShapeError>("weight is empty");
  if (options.groups < 1)
    op.fail<ValueError>(fmt::format("groups is {}, but must be at least 1", options.groups));
  if (w[0] % options.groups != 0) {
    op.fail<ShapeError>(fmt::format("weight's first dim, of size {}, does not split into {} groups",
                                    w[0], options.groups));
  }
  const Window window = {
      checked_pair("the kernel's size", {w[2], w[3]}, 1), checked_pair("stride", options.stride, 1),
      checked_pair("padding", options.padding, 0), checked_pair("dilation", options.dilation, 1)};
  return {.conv = {window, options.groups}, .x = {}, .w = {w[0], w[1], w[2], w[3]}, .y = {}};
}

void require_channels(const Op& op, const Tensor& input, std::int64_t expected) {
  if (input.shape()[-3] == expected) return;
  const char* permute =
      input.dim() == 4 ? "images are [N, C, H, W]; for [N, H, W, C], use .permute({0, 3, 1, 2})"
                       : "an image is [C, H, W]; for [H, W, C], use .permute({2, 0, 1})";
  op.fail<ShapeError>(
      fmt::format("input has {} channels but weight expects {}", input.shape()[-3], expected),
      input.shape()[-1] == expected ? permute : "make in_channels match the input");
}

}  // namespace

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options, Location where) {
  const Op op("conv2d", where, {{"input", input}, {"weight", weight}, optional_arg("bias", bias)});
  Plan plan = begin_plan(op, input, weight, "[out, in / groups, kH, kW]", options);
  require_channels(op, input, plan.w[1] * options.groups);
  op.require_vector("bias", bias, plan.w[0], "output channel");
  const Pair size = count_windows(op, input, plan.conv);
  if (input.dim() == 3) return conv2d(input.unsqueeze(0), weight, bias, options).squeeze(0);

  std::ranges::copy(input.shape(), plan.x.begin());
  plan.y = {plan.x[0], plan.w[0], size[0], size[1]};
  return y_from(plan, input, weight, bias);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options, Location where) {
  const Op op("conv_transpose2d", where,
              {{"input", input}, {"weight", weight}, optional_arg("bias", bias)});
  Plan plan = begin_plan(op, input, weight, "[in, out / groups, kH, kW]", options);
  const Convolution& conv = plan.conv;
  require_channels(op, input, plan.w[0]);
  op.require_vector("bias", bias, plan.w[1] * conv.groups, "output channel");
  const Pair extra = checked_pair("output_padding", options.output_padding, 0);
  Pair size = {input.shape()[-2], input.shape()[-1]};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    if (extra[axis] >= std::max(conv.stride[axis], conv.dilation[axis])) {
      op.fail<ValueError>(fmt::format(
          "output_padding is {}, but must be less than the stride or the dilation", extra[axis]));
    }
    size[axis] = checked_numel({size[axis] - 1, conv.stride[axis]}) + span_of(conv, axis) +
                 extra[axis] - (2 * conv.padding[axis]);
    if (size[axis] < 1)
      op.fail<ShapeError>(fmt::format("padding {} leaves no output", options.padding));
  }
  if (input.dim() == 3)
    return conv_transpose2d(input.unsqueeze(0), weight, bias, options).squeeze(0);

  std::ranges::copy(input.shape(), plan.y.begin());
  plan.x = {plan.y[0], plan.w[1] * conv.groups, size[0], size[1]};
  return x_from(plan, input, weight, bias);
}

}  // namespace spool
