// Once the largest position of each window is known, max pooling just reads those positions. Its
// gradient writes to them, and the gradient of that reads them again.

#include "ops/windows/window.hpp"
#include "spool/ops/pooling.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor gather_taps(const Window& window, const Tensor& x, const Tensor& taps);

Tensor scatter_taps(const Window& window, const Tensor& y, const Tensor& taps, const Shape& shape) {
  const Op op("max_pool2d_gradient", Location::unknown(), {{"gradient", y}});
  Tensor x = op.allocate(shape, y.dtype(), channels_last(4));
  launch(kernel::ScatterTaps{window, y, taps, x});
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
  launch(kernel::GatherTaps{window, x, taps, y});
  return op.record(y, scatter_rule(window, x, taps));
}

/// Pools images [N, C, H, W] to `height` by `width`.
Tensor pool_planes(const Tensor& input, const Window& window, std::int64_t height,
                   std::int64_t width) {
  const Op op("max_pool2d", Location::unknown(), {{"input", input}});
  const Shape shape = {input.shape()[0], input.shape()[1], height, width};
  Tensor out = op.allocate(shape, input.dtype(), channels_last(4));
  const Tensor taps =
      op.is_recorded() ? op.allocate(shape, DType::int32, channels_last(4)) : Tensor();
  launch(kernel::MaxPool{window, input, out, taps});
  return op.record(out, scatter_rule(window, input, taps));
}

/// Pools a batch. In three dims it pools each slice and then across slices, which breaks ties as
/// one window would.
Tensor pool_batch(const Tensor& input, const Sliding& s, const Dims& size) {
  if (s.axes() == 1) return pool_planes(input.unsqueeze(2), s.planar(), 1, size[0]).squeeze(2);
  if (s.axes() == 2) return pool_planes(input, s.planar(), size[0], size[1]);
  const Shape& x = input.shape();
  const Tensor slices =
      pool_planes(input.transpose(1, 2).flatten(0, 1), s.planar(), size[1], size[2]);
  const std::int64_t area = size[1] * size[2];
  const Window across = {{s.kernel[0], 1}, {s.stride[0], 1}, {s.padding[0], 0}, {s.dilation[0], 1}};
  return pool_planes(slices.reshape({x[0], x[2], x[1], area}).transpose(1, 2), across, size[0],
                     area)
      .reshape({x[0], x[1], size[0], size[1], size[2]});
}

Tensor max_pool(const char* name, std::int64_t axes, const Tensor& input, const Dims& kernel_size,
                const MaxPoolOptions& options, Location where) {
  const Op op(name, where, {{"input", input}});
  const Sliding sliding = pooling_window(op, input, axes, kernel_size, options.stride,
                                         options.padding, options.dilation);
  const Window planar = sliding.planar();
  if (planar.kernel[0] * planar.kernel[1] > 1 << 24)
    op.fail<ValueError>(fmt::format("kernel_size {} is too large", kernel_size));
  const Dims size = count_windows(op, input, sliding, options.ceil_mode);
  return input.dim() == axes + 2 ? pool_batch(input, sliding, size)
                                 : pool_batch(input.unsqueeze(0), sliding, size).squeeze(0);
}

}  // namespace

Tensor max_pool1d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options,
                  Location where) {
  return max_pool("max_pool1d", 1, input, kernel_size, options, where);
}

Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options,
                  Location where) {
  return max_pool("max_pool2d", 2, input, kernel_size, options, where);
}

Tensor max_pool3d(const Tensor& input, const Dims& kernel_size, const MaxPoolOptions& options,
                  Location where) {
  return max_pool("max_pool3d", 3, input, kernel_size, options, where);
}

}  // namespace spool
