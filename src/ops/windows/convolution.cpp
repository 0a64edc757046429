// The checks of the convolutions. convolve.cpp does the work.

#include "spool/ops/convolution.hpp"

#include "ops/windows/convolve.hpp"

namespace spool {

using namespace detail;

namespace {

/// The checks that both directions share. `channels` names the weight's first two dims.
template <class Options>
Sliding checked_window(const Op& op, std::int64_t axes, const Tensor& input, const Tensor& weight,
                       const char* channels, const Options& options) {
  op.require_same_floating_dtype();
  require_images(op, input, axes);
  if (weight.dim() != axes + 2) {
    op.fail<ShapeError>(fmt::format("weight has rank {}, but must be [{}, {}]", weight.dim(),
                                    channels, std::array{"k", "kH, kW", "kD, kH, kW"}[axes - 1]));
  }
  if (weight.numel() == 0) op.fail<ShapeError>("weight is empty");
  if (options.groups < 1)
    op.fail<ValueError>(fmt::format("groups is {}, but must be at least 1", options.groups));
  if (weight.shape()[0] % options.groups != 0) {
    op.fail<ShapeError>(fmt::format("weight's first dim, of size {}, does not split into {} groups",
                                    weight.shape()[0], options.groups));
  }
  return {checked_option("the kernel's size", without(without(weight.shape(), 0), 0), axes, 1),
          checked_option("stride", options.stride, axes, 1),
          checked_option("padding", options.padding, axes, 0),
          checked_option("dilation", options.dilation, axes, 1)};
}

void require_channels(const Op& op, std::int64_t axes, const Tensor& input, std::int64_t expected) {
  const std::int64_t dim = input.dim() - axes - 1;
  if (input.shape()[dim] == expected) return;
  std::string fix = "make in_channels match the input";
  if (input.shape()[-1] == expected) {
    const std::string order =
        to_string(with_inserted(row_major(input.shape().size() - 1), dim, input.dim() - 1));
    fix = fmt::format("input must be [{0}C, {1}]; for [{0}{1}, C], use .permute({{{2}}})",
                      dim == 1 ? "N, " : "", axis_names(axes), order.substr(1, order.size() - 2));
  }
  op.fail<ShapeError>(
      fmt::format("input has {} channels but weight expects {}", input.shape()[dim], expected),
      fix);
}

Tensor conv(const char* name, std::int64_t axes, const Tensor& input, const Tensor& weight,
            const Tensor& bias, const ConvOptions& options, Location where) {
  const Op op(name, where, {{"input", input}, {"weight", weight}, optional_arg("bias", bias)},
              Op::Fusing());
  if (op.lowers())
    return conv(name, axes, op.lowered(input), op.lowered(weight), op.lowered(bias), options,
                Location::unknown());
  const Sliding sliding = checked_window(op, axes, input, weight, "out, in / groups", options);
  require_channels(op, axes, input, weight.shape()[1] * options.groups);
  op.require_vector("bias", bias, weight.shape()[0], "output channel");
  const Dims size = count_windows(op, input, sliding);
  if (input.dim() == axes + 2) return convolve(input, weight, bias, sliding, options.groups, size);
  return convolve(input.unsqueeze(0), weight, bias, sliding, options.groups, size).squeeze(0);
}

Tensor conv_transpose(const char* name, std::int64_t axes, const Tensor& input,
                      const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options,
                      Location where) {
  const Op op(name, where, {{"input", input}, {"weight", weight}, optional_arg("bias", bias)});
  if (op.lowers())
    return conv_transpose(name, axes, op.lowered(input), op.lowered(weight), op.lowered(bias),
                          options, Location::unknown());
  const Sliding sliding = checked_window(op, axes, input, weight, "in, out / groups", options);
  require_channels(op, axes, input, weight.shape()[0]);
  op.require_vector("bias", bias, weight.shape()[1] * options.groups, "output channel");
  const Dims extra = checked_option("output_padding", options.output_padding, axes, 0);
  Dims size;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    if (extra[axis] >= std::max(sliding.stride[axis], sliding.dilation[axis])) {
      op.fail<ValueError>(fmt::format(
          "output_padding is {}, but must be less than the stride or the dilation", extra[axis]));
    }
    size.push_back(checked_numel({input.shape()[axis - axes] - 1, sliding.stride[axis]}) +
                   sliding.span(axis) + extra[axis] - (2 * sliding.padding[axis]));
    if (size[axis] < 1)
      op.fail<ShapeError>(fmt::format("padding {} leaves no output", options.padding));
  }
  if (input.dim() == axes + 2)
    return convolve_transposed(input, weight, bias, sliding, options.groups, size);
  return convolve_transposed(input.unsqueeze(0), weight, bias, sliding, options.groups, size)
      .squeeze(0);
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options, Location where) {
  return conv("conv1d", 1, input, weight, bias, options, where);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options, Location where) {
  return conv("conv2d", 2, input, weight, bias, options, where);
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options, Location where) {
  return conv("conv3d", 3, input, weight, bias, options, where);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options, Location where) {
  return conv_transpose("conv_transpose1d", 1, input, weight, bias, options, where);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options, Location where) {
  return conv_transpose("conv_transpose2d", 2, input, weight, bias, options, where);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options, Location where) {
  return conv_transpose("conv_transpose3d", 3, input, weight, bias, options, where);
}

}  // namespace spool
