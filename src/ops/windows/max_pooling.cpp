// Once the largest position of each window is known, max pooling just reads those positions. Its
// gradient writes to them, and the gradient of that reads them again.

#include <algorithm>

#include "ops/primitive.hpp"
#include "ops/windows/window.hpp"
#include "spool/ops/pooling.hpp"

namespace spool {

using namespace detail;

namespace {

/// Its inputs are images and their taps. It reads the tapped position of each window; or, if it is
/// `transposed`, adds to that position in images of zeros.
struct Taps {
  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    const Tensor taps = packed(op[1], channels_last(4), DType::int32);
    Tensor out = op.allocate({x.size(0), x.size(1), size[0], size[1]}, x.dtype(), channels_last(4));
    transposed ? launch(kernel::ScatterTaps{window, x, taps, out})
               : launch(kernel::GatherTaps{window, x, taps, out});
    return out;
  }

  static Slots needs(std::size_t /*input*/) { return arg1; }

  void vjp(Step& step) const {
    Taps{window, planes_of(step.shape_of(0)), !transposed}.give(step, step.input(1));
  }

  void give(Step& step, const Tensor& taps) const {
    const Op op(transposed ? "max_pool2d_gradient" : "max_pool2d", Location::unknown(),
                {{"gradient", step.gradient}, {"taps", taps}});
    step.give(0, op.apply(*this));
  }

  Tensors batch(Batch& batch) const { return batch.merge(*this, 2); }

  Window window;
  Pair size;  ///< Of the output.
  bool transposed;
};

/// Its second output is the taps, if it `has_taps`.
struct MaxPool {
  std::array<Tensor, 2> run(const Op& op) const {
    const Shape shape = {op[0].size(0), op[0].size(1), size[0], size[1]};
    const Tensor out = op.allocate(shape, op[0].dtype(), channels_last(4));
    const Tensor taps = has_taps ? op.allocate(shape, DType::int32, channels_last(4)) : Tensor();
    launch(kernel::MaxPool{window, op[0], out, taps});
    return {out, taps};
  }

  static Slots needs(std::size_t /*input*/) { return results(1, 2); }

  void vjp(Step& step) const {
    Taps{window, planes_of(step.shape_of(0)), true}.give(step, step.output(1));
  }

  Tensors batch(Batch& batch) const { return batch.merge(*this); }

  [[nodiscard]] Attributes attributes() const {
    return named("kernel", window.kernel, "stride", window.stride, "padding", window.padding,
                 "dilation", window.dilation);
  }

  Window window;
  Pair size;
  bool has_taps;
};

/// Pools images [N, C, H, W] to `height` by `width`.
Tensor pool_planes(const Tensor& input, const Window& window, std::int64_t height,
                   std::int64_t width) {
  const Op op("max_pool2d", Location::unknown(), {{"input", input}});
  return op.apply(MaxPool{window, {height, width}, op.may_be_recorded()})[0];
}

/// Pools a batch. In three dims it pools each slice and then across slices, which breaks ties as
/// one window would.
Tensor pool_batch(const Tensor& input, const Sliding& s, const Dims& size) {
  if (s.axes() == 1) return pool_planes(input.unsqueeze(2), s.planar(), 1, size[0]).squeeze(2);
  if (s.axes() == 2) return pool_planes(input, s.planar(), size[0], size[1]);
  const Shape& x = input.shape();
  // Where windows overlap, the gradient adds in both steps, and must be rounded only once.
  const bool overlaps = std::ranges::any_of(
      std::array{0, 1, 2}, [&](int axis) { return s.span(axis) > s.stride[axis]; });
  if (overlaps && element_size(input.dtype()) == 2)
    return pool_batch(in_arithmetic_type(input), s, size).to(input.dtype());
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
  return op.whole(input.dim() == axes + 2
                      ? pool_batch(input, sliding, size)
                      : pool_batch(input.unsqueeze(0), sliding, size).squeeze(0),
                  "kernel", sliding.kernel, "stride", sliding.stride, "padding", sliding.padding,
                  "dilation", sliding.dilation, "ceil_mode", options.ceil_mode);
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
