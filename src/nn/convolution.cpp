#include "spool/nn/convolution.hpp"

#include "nn/building.hpp"
#include "ops/windows/window.hpp"

namespace spool::nn {

using namespace detail;

namespace {

/// Checks a layer's arguments, and makes its weight, laid out as the kernels like it.
template <class Options>
Tensor initial_filters(std::int64_t axes, std::int64_t in, std::int64_t out,
                       const Dims& kernel_size, const Options& options, Location where) {
  constexpr bool transposed = std::is_same_v<Options, ConvTransposeLayerOptions>;
  const std::string name = fmt::format("Conv{}{}d", transposed ? "Transpose" : "", axes);
  const Call call(name.c_str(), where);
  require_positive("in_channels", in);
  require_positive("out_channels", out);
  require_positive("groups", options.groups);
  if (in % options.groups != 0 || out % options.groups != 0) {
    fail<ValueError>(fmt::format("{} input and {} output channels do not split into {} groups", in,
                                 out, options.groups));
  }
  checked_option("stride", options.stride, axes, 1);
  checked_option("padding", options.padding, axes, 0);
  checked_option("dilation", options.dilation, axes, 1);
  Shape shape = {transposed ? in : out, (transposed ? out : in) / options.groups};
  for (const std::int64_t size : checked_option("kernel_size", kernel_size, axes, 1))
    shape.push_back(size);
  return as_filters(initial(shape, checked_numel(without(shape, 0))));
}

Tensor initial_bias(std::int64_t size, const Parameter& weight) {
  return initial({size}, weight.numel() / weight.size(0));
}

/// A convolution's padding as `pad` takes it.
Dims on_both_sides(const Dims& padding, std::int64_t axes) {
  Dims pairs;
  for (std::int64_t i = 2 * axes; i-- > 0;)
    pairs.push_back(padding[padding.size() == 1 ? 0 : i / 2]);
  return pairs;
}

}  // namespace

template <int Axes>
ConvNd<Axes>::ConvNd(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                     const ConvLayerOptions& options, Location where)
    : weight(parameter(
          "weight", initial_filters(Axes, in_channels, out_channels, kernel_size, options, where),
          where)),
      bias(options.bias ? parameter("bias", initial_bias(out_channels, weight), where)
                        : Parameter()),
      options_{options.stride, options.padding, options.dilation, options.groups},
      padding_mode_(options.padding_mode) {}

template <int Axes>
Tensor ConvNd<Axes>::forward(Tensor input) const {
  ConvOptions options = options_;
  if (padding_mode_ != PadMode::constant)
    input = pad(input, on_both_sides(std::exchange(options.padding, 0), Axes), {padding_mode_});
  if (Axes == 1) return conv1d(input, weight, bias, options);
  return Axes == 2 ? conv2d(input, weight, bias, options) : conv3d(input, weight, bias, options);
}

template <int Axes>
ConvTransposeNd<Axes>::ConvTransposeNd(std::int64_t in_channels, std::int64_t out_channels,
                                       const Dims& kernel_size,
                                       const ConvTransposeLayerOptions& options, Location where)
    : weight(parameter(
          "weight", initial_filters(Axes, in_channels, out_channels, kernel_size, options, where),
          where)),
      bias(options.bias ? parameter("bias", initial_bias(out_channels, weight), where)
                        : Parameter()),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {}

template <int Axes>
Tensor ConvTransposeNd<Axes>::forward(Tensor input) const {
  if (Axes == 1) return conv_transpose1d(input, weight, bias, options_);
  return Axes == 2 ? conv_transpose2d(input, weight, bias, options_)
                   : conv_transpose3d(input, weight, bias, options_);
}

template class ConvNd<1>;
template class ConvNd<2>;
template class ConvNd<3>;
template class ConvTransposeNd<1>;
template class ConvTransposeNd<2>;
template class ConvTransposeNd<3>;

}  // namespace spool::nn
