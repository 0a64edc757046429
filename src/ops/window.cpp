#include "ops/window.hpp"

namespace spool::detail {

Pair checked_pair(const char* name, const Dims& option, std::int64_t least) {
  constexpr std::int64_t most = std::int64_t{1} << 24;  // So that no product of options overflows.
  if (option.size() != 1 && option.size() != 2) {
    fail<ValueError>(
        fmt::format("{} is {}, but must be one number or {{height, width}}", name, option));
  }
  for (const std::int64_t value : option) {
    if (value < least)
      fail<ValueError>(fmt::format("{} is {}, but must be at least {}", name, value, least));
    if (value > most)
      fail<ValueError>(fmt::format("{} is {}, but must be at most {}", name, value, most));
  }
  return {option[0], option[-1]};
}

void require_images(const Op& op, const Tensor& input) {
  if (input.dim() != 3) op.require_rank("input", input, 4, "[N, C, H, W] or [C, H, W]");
  if (input.shape()[-1] == 0 || input.shape()[-2] == 0 || input.shape()[-3] == 0) {
    op.fail<ShapeError>("input's images are empty; only the batch may be");
  }
}

Pair count_windows(const Op& op, const Tensor& input, const Window& window, bool ceil_mode) {
  const Pair size = {input.shape()[-2], input.shape()[-1]};
  Pair count{};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t stride = window.stride[axis];
    const std::int64_t room = size[axis] + (2 * window.padding[axis]) - span_of(window, axis) +
                              (ceil_mode ? stride - 1 : 0);
    if (room < 0) {
      op.fail<ShapeError>(
          fmt::format("the kernel spans {}x{}, but the padded input is only {}x{}",
                      span_of(window, 0), span_of(window, 1), size[0] + (2 * window.padding[0]),
                      size[1] + (2 * window.padding[1])),
          "use a larger input, more padding, or fewer layers that shrink it");
    }
    count[axis] = (room / stride) + 1;
    // A window may hang over the edge, but may not start in the padding beyond it.
    if (ceil_mode && (count[axis] - 1) * stride >= size[axis] + window.padding[axis]) --count[axis];
  }
  return count;
}

}  // namespace spool::detail
