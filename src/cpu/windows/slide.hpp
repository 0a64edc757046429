// Which taps of a sliding window fall inside the image, so that a kernel need not write out
// padding.

#pragma once

#include <numeric>
#include <vector>

#include "core/backend.hpp"
#include "core/sizes.hpp"

namespace spool::cpu {

struct Interval {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;
};

/// Neighbouring outputs that have the same taps.
struct Stretch {
  Interval outputs;
  Interval taps;
};

/// A window along one axis of an input of `size`. Its `step` may be negative.
struct Slide {
  std::int64_t size;
  std::int64_t first;
  std::int64_t stride;
  std::int64_t step;
  std::int64_t taps;

  /// The position that a tap of an output reads.
  [[nodiscard]] std::int64_t at(std::int64_t output, std::int64_t tap) const {
    return first + (output * stride) + (tap * step);
  }

  [[nodiscard]] Interval taps_of(std::int64_t output) const {
    return inside(at(output, 0), step, taps);
  }
  [[nodiscard]] Interval outputs_of(std::int64_t tap, std::int64_t outputs) const {
    return inside(at(0, tap), stride, outputs);
  }

  [[nodiscard]] std::vector<Stretch> stretches(std::int64_t outputs,
                                               std::int64_t longest = INT64_MAX) const {
    std::vector<Stretch> found;
    for (std::int64_t output = 0; output < outputs; ++output) {
      const Interval own = taps_of(output);
      if (found.empty() || found.back().taps != own || found.back().outputs.size() == longest)
        found.push_back({{output, output}, own});
      ++found.back().outputs.end;
    }
    return found;
  }

 private:
  /// The `i` below `count` for which `start + i * apart` is in the input.
  [[nodiscard]] Interval inside(std::int64_t start, std::int64_t apart, std::int64_t count) const {
    if (apart < 0) return inside(size - 1 - start, -apart, count);
    if (start >= 0 && start + ((count - 1) * apart) < size) return {0, count};
    const auto below = [&](std::int64_t bound) {
      return bound <= start ? 0 : std::min(detail::ceil_div(bound - start, apart), count);
    };
    return {below(0), below(size)};
  }
};

/// Down, and across.
using Slides = std::array<Slide, 2>;

inline Slides slides_of(const detail::Window& window, const Tensor& x) {
  const auto along = [&](std::size_t axis) {
    return Slide{x.shape()[x.shape().size() - 2 + axis], -window.padding[axis], window.stride[axis],
                 window.dilation[axis], window.kernel[axis]};
  };
  return {along(0), along(1)};
}

/// Along one axis, the positions `first`, `first + stride`, ... of a convolution's x are all
/// reached by the same evenly spaced taps, so they are a plain convolution of y with those taps.
struct Phase {
  Phase(const detail::Axis& axis, std::int64_t first, std::int64_t size)
      : first(first),
        positions(detail::ceil_div(size - first, axis.stride)),
        tap_step(axis.stride / std::gcd(axis.stride, axis.dilation)),
        y_step(-axis.dilation * tap_step / axis.stride) {
    for (std::int64_t tap = 0; tap < std::min(tap_step, axis.kernel); ++tap) {
      const std::int64_t reach = first + axis.padding - (tap * axis.dilation);
      if (reach % axis.stride != 0) continue;
      first_tap = tap;
      tap_count = detail::ceil_div(axis.kernel - tap, tap_step);
      first_y = reach / axis.stride;
    }
  }

  std::int64_t first, positions;
  std::int64_t first_tap = 0, tap_count = 0, tap_step;
  std::int64_t first_y = 0, y_step;  // What the first position reads, tap by tap.
};

inline std::vector<Phase> phases_of(const detail::Axis& axis, std::int64_t size) {
  std::vector<Phase> phases;
  const std::int64_t count = std::min(axis.stride, size);
  phases.reserve(count);
  for (std::int64_t first = 0; first < count; ++first) phases.emplace_back(axis, first, size);
  return phases;
}

}  // namespace spool::cpu
