#include "kernels/reference.hpp"

#include <array>
#include <cmath>

namespace reference {
namespace {

using Index = std::array<std::int64_t, 4>;

/// Calls `visit(index, position)` for each element of a shape of rank 4.
template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  const Index size = {shape[0], shape[1], shape[2], shape[3]};
  std::int64_t position = 0;
  for (std::int64_t a = 0; a < size[0]; ++a) {
    for (std::int64_t b = 0; b < size[1]; ++b) {
      for (std::int64_t c = 0; c < size[2]; ++c) {
        for (std::int64_t d = 0; d < size[3]; ++d) visit(Index{a, b, c, d}, position++);
      }
    }
  }
}

/// Where tap (row, column) of the window of output `out` falls in a plane of `x`, or -1 for
/// padding.
template <class Options>
std::int64_t tap_position(const Shape& x, const Index& out, std::int64_t row, std::int64_t column,
                          const Options& o) {
  const std::int64_t top = (out[2] * o.stride[0]) - o.padding[0] + (row * o.dilation[0]);
  const std::int64_t left = (out[3] * o.stride[-1]) - o.padding[-1] + (column * o.dilation[-1]);
  return top < 0 || top >= x[2] || left < 0 || left >= x[3] ? -1 : (top * x[3]) + left;
}

}  // namespace

Convolved conv2d(const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& g,
                 const ConvOptions& options) {
  const Reals xs = reals(x);
  const Reals ws = reals(w);
  const Reals bs = reals(bias);
  const Reals gs = reals(g);
  Reals y(gs.size());
  Reals dx(xs.size());
  Reals dw(ws.size());
  const Shape& filter = w.shape();
  const std::int64_t plane = x.size(2) * x.size(3);
  const std::int64_t taps = filter[2] * filter[3];
  const std::int64_t ins = filter[1];
  for_each_index(g.shape(), [&](const Index& out, std::int64_t at) {
    const std::int64_t first =
        (out[0] * x.shape()[1]) + (out[1] / (filter[0] / options.groups) * ins);
    y[at] = bs[out[1]];
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t pixel =
          tap_position(x.shape(), out, tap / filter[3], tap % filter[3], options);
      for (std::int64_t c = 0; pixel >= 0 && c < ins; ++c) {
        const std::int64_t in_x = ((first + c) * plane) + pixel;
        const std::int64_t in_w = (((out[1] * ins) + c) * taps) + tap;
        y[at] += xs[in_x] * ws[in_w];
        dx[in_x] += gs[at] * ws[in_w];
        dw[in_w] += gs[at] * xs[in_x];
      }
    }
  });
  return {tensor(y, g.shape()), tensor(dx, x.shape()), tensor(dw, w.shape())};
}

Pooled max_pool2d(const Tensor& x, const Tensor& g, const Dims& kernel,
                  const MaxPoolOptions& options) {
  const Reals xs = reals(x);
  const Reals gs = reals(g);
  Pooled result = {Reals(gs.size(), -HUGE_VAL), Reals(xs.size())};
  for_each_index(g.shape(), [&](const Index& out, std::int64_t at) {
    const std::int64_t plane = ((out[0] * x.shape()[1]) + out[1]) * x.shape()[2] * x.shape()[3];
    std::int64_t best = -1;
    for (std::int64_t tap = 0; tap < kernel[0] * kernel[1]; ++tap) {
      const std::int64_t pixel =
          tap_position(x.shape(), out, tap / kernel[1], tap % kernel[1], options);
      if (pixel >= 0 && (best < 0 || xs[plane + pixel] > xs[best])) best = plane + pixel;
    }
    if (best < 0) return;
    result.y[at] = xs[best];
    result.dx[best] += gs[at];
  });
  return result;
}

Reals matmul(const Tensor& a, const Tensor& b) {
  const Reals as = reals(a);
  const Reals bs = reals(b);
  const std::int64_t m = a.size(1);
  const std::int64_t depth = a.size(2);
  const std::int64_t n = b.size(2);
  Reals c(a.size(0) * m * n);
  for_each_index({a.size(0), m, depth, n}, [&](const Index& i, std::int64_t) {
    const std::int64_t row = (i[0] * m) + i[1];
    c[(row * n) + i[3]] += as[(row * depth) + i[2]] * bs[(((i[0] * depth) + i[2]) * n) + i[3]];
  });
  return c;
}

std::vector<Reals> groups(const Tensor& x, unsigned dims) {
  const Reals values = reals(x);
  std::vector<Reals> result;
  for_each_index(x.shape(), [&](const Index& index, std::int64_t at) {
    std::size_t group = 0;
    for (unsigned d = 0; d < 4; ++d) {
      if ((dims >> d & 1U) == 0) group = (group * x.shape()[d]) + index[d];
    }
    if (group == result.size()) result.emplace_back();
    result[group].push_back(values[at]);
  });
  return result;
}

}  // namespace reference
