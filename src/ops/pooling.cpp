// Once the largest position of each window is known, max pooling just reads those positions. Its
// gradient writes to them, and the gradient of that reads them again.

#include "spool/ops/pooling.hpp"

#include "ops/window.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor gather_taps(const Window& window, const Tensor& x, const Tensor& taps);

Tensor scatter_taps(const Window& window, const Tensor& y, const Tensor& taps, const Shape& shape) {
  const Op op("max_pool2d_gradient", Location::unknown(), {{"gradient", y}});
  Tensor x = op.allocate(shape, y.dtype(), channels_last(4));
  op.backend().scatter_taps(window, y, taps, x);
  return op.record(x, rule({taps}, [window](const Tensor& g, const Tensor& taps) {
                     return gather_taps(window, g, taps);
                   }));
}

auto scatter_rule(const Window& window, const Tensor& x, const Tensor& taps) {
  return rule({taps}, [window, shape = x.shape()](const Tensor& g, const Tensor& taps) {
    return scatter_taps(window, g, taps, shape);
  });
}

Tensor gather_taps(const Window& window, const Tensor& x, const Tensor& taps) {
  const Op op("max_pool2d", Location::unknown(), {{"input", x}});
  Tensor y = op.allocate(taps.shape(), x.dtype(), channels_last(4));
  op.backend().gather_taps(window, x, taps, y);
  return op.record(y, scatter_rule(window, x, taps));
}

}  // namespace

Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options,
                  Location where) {
  const Op op("max_pool2d", where, {{"input", input}});
  op.require_floating("input", input);
  require_images(op, input);
  const Window window = {
      checked_pair("kernel_size", kernel_size, 1),
      checked_pair("stride", options.stride.empty() ? kernel_size : options.stride, 1),
      checked_pair("padding", options.padding, 0), checked_pair("dilation", options.dilation, 1)};
  if (2 * window.padding[0] > window.kernel[0] || 2 * window.padding[1] > window.kernel[1]) {
    op.fail<ValueError>(fmt::format("padding {} is more than half of kernel_size {}",
                                    options.padding, kernel_size));
  }
  if (window.kernel[0] * window.kernel[1] > most_taps)
    op.fail<ValueError>(fmt::format("kernel_size {} is too large", kernel_size));
  const Pair size = count_windows(op, input, window, options.ceil_mode);
  if (input.dim() == 3) return max_pool2d(input.unsqueeze(0), kernel_size, options).squeeze(0);

  const Shape shape = {input.shape()[0], input.shape()[1], size[0], size[1]};
  Tensor out = op.allocate(shape, input.dtype(), channels_last(4));
  const Tensor taps =
      op.is_recorded() ? op.allocate(shape, DType::int32, channels_last(4)) : Tensor();
  op.backend().max_pool(window, input, out, taps);
  return op.record(out, scatter_rule(window, input, taps));
}

}  // namespace spool
