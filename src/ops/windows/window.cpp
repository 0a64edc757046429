#include "ops/windows/window.hpp"

#include <array>

namespace spool::detail {

Window Sliding::planar() const {
  const auto last_two = [&](const Dims& each, std::int64_t otherwise) {
    return Pair{axes() > 1 ? each[-2] : otherwise, each[-1]};
  };
  return {last_two(kernel, 1), last_two(stride, 1), last_two(padding, 0), last_two(dilation, 1)};
}

Dims checked_option(const char* name, const Dims& option, std::int64_t axes, std::int64_t least) {
  constexpr std::int64_t most = std::int64_t{1} << 24;  // So that no product of options overflows.
  constexpr std::array lists = {"", " or {height, width}", " or {depth, height, width}"};
  if (option.size() != 1 && std::ssize(option) != axes)
    fail<ValueError>(
        fmt::format("{} is {}, but must be one number{}", name, option, lists[axes - 1]));
  Dims each;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const std::int64_t value = option[option.size() == 1 ? 0 : axis];
    if (value < least)
      fail<ValueError>(fmt::format("{} is {}, but must be at least {}", name, value, least));
    if (value > most)
      fail<ValueError>(fmt::format("{} is {}, but must be at most {}", name, value, most));
    each.push_back(value);
  }
  return each;
}

const char* axis_names(std::int64_t axes) { return std::array{"L", "H, W", "D, H, W"}[axes - 1]; }

void require_images(const Op& op, const Tensor& input, std::int64_t axes) {
  if (input.dim() != axes + 1 && input.dim() != axes + 2)
    op.fail<ShapeError>(fmt::format("input has rank {0}, but must be [N, C, {1}] or [C, {1}]",
                                    input.dim(), axis_names(axes)));
  for (std::int64_t back = 1; back <= axes + 1; ++back) {
    if (input.shape()[-back] == 0)
      op.fail<ShapeError>("input's images are empty; only the batch may be");
  }
}

Sliding pooling_window(const Op& op, const Tensor& input, std::int64_t axes, const Dims& kernel,
                       const Dims& stride, const Dims& padding, const Dims& dilation) {
  op.require_floating("input", input);
  require_images(op, input, axes);
  const Sliding sliding = {checked_option("kernel_size", kernel, axes, 1),
                           checked_option("stride", stride.empty() ? kernel : stride, axes, 1),
                           checked_option("padding", padding, axes, 0),
                           checked_option("dilation", dilation, axes, 1)};
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    if (2 * sliding.padding[axis] > sliding.kernel[axis])
      op.fail<ValueError>(
          fmt::format("padding {} is more than half of kernel_size {}", padding, kernel));
  }
  return sliding;
}

Dims count_windows(const Op& op, const Tensor& input, const Sliding& sliding, bool ceil_mode) {
  const auto size = [&](std::int64_t axis) { return input.shape()[axis - sliding.axes()]; };
  const auto padded = [&](std::int64_t axis) { return size(axis) + (2 * sliding.padding[axis]); };
  Dims counts;
  for (std::int64_t axis = 0; axis < sliding.axes(); ++axis) {
    const std::int64_t stride = sliding.stride[axis];
    const std::int64_t room = padded(axis) - sliding.span(axis) + (ceil_mode ? stride - 1 : 0);
    if (room < 0) {
      std::string spans;
      std::string sizes;
      for (std::int64_t a = 0; a < sliding.axes(); ++a) {
        spans += fmt::format("{}{}", a == 0 ? "" : "x", sliding.span(a));
        sizes += fmt::format("{}{}", a == 0 ? "" : "x", padded(a));
      }
      op.fail<ShapeError>(
          fmt::format("the kernel spans {}, but the padded input is only {}", spans, sizes),
          "use a larger input, more padding, or fewer layers that shrink it");
    }
    // A window may hang over the edge, but may not start in the padding beyond it.
    const bool overhangs =
        ceil_mode && room / stride * stride >= size(axis) + sliding.padding[axis];
    counts.push_back((room / stride) + (overhangs ? 0 : 1));
  }
  return counts;
}

}  // namespace spool::detail
