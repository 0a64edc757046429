// Volumes go down the depth through Winograd's ring where that suits. Where Winograd's method is no
// use at all, a pass is a product over the voxels as they lie. The rest are folded into planes.

#include "cpu/windows/volume_conv.hpp"

#include <optional>

#include "core/volumes.hpp"
#include "cpu/windows/direct_conv.hpp"
#include "cpu/winograd/suitability.hpp"
#include "cpu/winograd/winograd_volumes.hpp"

namespace spool::cpu {
namespace {

/// With small slices, the filters outweigh the volumes, and a copy of those costs little. Every
/// slice must read some other, in both directions.
bool suits_ring(const Convolution& conv, const Tensor& x, const Tensor& y) {
  constexpr std::int64_t fewest_tiles = 6;
  const auto [least, most] = std::minmax({x.shape()[1], y.shape()[1]});
  const detail::Axis& depth = conv.depth;
  return x.numel() > 0 && y.numel() > 0 && depth.stride == 1 && depth.dilation == 1 &&
         depth.padding < depth.kernel && suits_winograd(conv, least, y.shape()) &&
         most <= winograd::most_rows &&
         winograd::Tiling(1, {y.shape()[3], y.shape()[4]}, conv.dilation).count >= fewest_tiles;
}

template <class T>
winograd::DeepFilters<T> deep_filters_of(const Tensor& w) {
  const Shape& s = w.strides();
  return {{address<T>(w), s[1], s[0], s[3], s[4]}, w.shape()[2], s[2]};
}

bool suits_product(const Convolution& conv, const Tensor& x, const Tensor& y) {
  const std::int64_t summed = std::min(x.shape()[1] * conv.depth.kernel, y.shape()[1]);
  // Padding is written out, so it must not be most of the volume.
  const auto is_thin = [&](std::size_t i) {
    return 4 * conv.from_last(i).padding <= x.shape()[4 - i];
  };
  return x.numel() > 0 && y.numel() > 0 && conv.groups == 1 &&
         !suits_winograd(conv, summed, y.shape()) && is_thin(0) && is_thin(1) && is_thin(2);
}

/// Whether each voxel of `x` is in exactly one window.
bool is_tiled(const Convolution& conv, const Tensor& x, const Tensor& y) {
  return std::ranges::all_of(std::array{0, 1, 2}, [&](int i) {
    const detail::Axis axis = conv.from_last(i);
    return axis.kernel == axis.stride && axis.padding == 0 &&
           (axis.dilation == 1 || axis.kernel == 1) &&
           x.shape()[4 - i] == y.shape()[4 - i] * axis.stride;
  });
}

/// The voxels of `t` that are `step` apart: one for each of those of `y`.
Axis voxels(const Tensor& t, const Tensor& y, const Shape& step = {1, 1, 1}) {
  const Shape& s = t.strides();
  const Shape& n = y.shape();
  return {{n[0], s[0]}, {n[2], step[0] * s[2]}, {n[3], step[1] * s[3]}, {n[4], step[2] * s[4]}};
}

Shape strides_of(const Convolution& conv) {
  return {conv.depth.stride, conv.stride[0], conv.stride[1]};
}

/// A window on a volume or a weight, in the order of a weight's memory.
Axis deep_window(const Convolution& conv, const Tensor& t, const Shape& step = {1, 1, 1}) {
  const Shape& s = t.strides();
  return {{conv.kernel[0], step[1] * s[3]},
          {conv.kernel[1], step[2] * s[4]},
          {conv.depth.kernel, step[0] * s[2]},
          {t.shape()[1], s[1]}};
}

/// A row for each voxel of `y`, of the window of `x` that it sees.
template <class T>
struct Windows {
  Windows(const Convolution& conv, const Tensor& x, const Tensor& y)
      : padding{conv.depth.padding, conv.padding[0], conv.padding[1]},
        padded(zero_padded(x, padding, padding)),
        matrix{
            address<T>(padded), voxels(padded, y, strides_of(conv)),
            deep_window(conv, padded, {conv.depth.dilation, conv.dilation[0], conv.dilation[1]})} {}

  std::array<std::int64_t, 3> padding;
  Tensor padded;
  Matrix<T> matrix;
};

/// Each of these three returns whether its result can be kept. Planes know how to mend one.
bool convolve_by_product(const Convolution& conv, const Tensor& x, const Tensor& weight,
                         const Tensor& bias, const Tensor& y) {
  produce(y, [&]<class T>(T, const Tensor& out) {
    const Tensor w = widened(weight);
    grouped_product<T>(1, Windows<T>(conv, x, y).matrix, 0,
                       {address<T>(w), deep_window(conv, w), Axis(w.shape()[0], w.strides()[0])}, 0,
                       address_or_null<T>(widened(bias, row_major(1))), address<T>(out),
                       voxels(out, y));
  });
  return !take_overflow();
}

bool weight_by_product(const Convolution& conv, const Tensor& x, const Tensor& y,
                       const Tensor& weight) {
  produce(weight, [&]<class T>(T, const Tensor& out) {
    const Windows<T> seen(conv, x, y);
    const Tensor g = as_images(y);
    grouped_product<T>(1, {seen.matrix.data, seen.matrix.columns, seen.matrix.rows}, 0,
                       {address<T>(g), voxels(g, y), Axis(g.shape()[1], 1)}, 0, nullptr,
                       address<T>(out), deep_window(conv, out));
  });
  return !take_overflow() && is_finite(weight);
}

/// For an `x` that is tiled: a product for each row of a window, whose taps lie side by side.
bool spread_by_product(const Convolution& conv, const Tensor& y, const Tensor& weight,
                       const Tensor& bias, const Tensor& x) {
  produce(x, [&]<class T>(T, const Tensor& out) {
    const Tensor in = as_images(y);
    const Tensor w = widened(weight);
    const Shape& s = w.strides();
    const Shape row = {conv.kernel[1], x.shape()[1]};
    const Tensor shifts =
        bias.defined() ? widened(view_of(bias, row, {0, bias.strides()[0]}), row_major(2)) : bias;
    for (std::int64_t z = 0; z < conv.depth.kernel; ++z) {
      for (std::int64_t down = 0; down < conv.kernel[0]; ++down) {
        grouped_product<T>(1, {address<T>(in), voxels(in, y), Axis(in.shape()[1], 1)}, 0,
                           {address<T>(w) + (z * s[2]) + (down * s[3]),
                            Axis(w.shape()[0], s[0]),
                            {{row[0], s[4]}, {row[1], s[1]}}},
                           0, address_or_null<T>(shifts),
                           address<T>(out) + (z * out.strides()[2]) + (down * out.strides()[3]),
                           voxels(out, y, strides_of(conv)));
      }
    }
  });
  return !take_overflow();
}

}  // namespace

void convolve_volumes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const Tensor& y, PixelReader* reader) {
  bool is_done = false;
  if (suits_ring(conv, x, y)) {
    is_done = try_winograd(y, [&]<class T>(T, const Tensor& out) {
      using Volumes = winograd::JoinedImages<T>;
      const bool alarm = winograd::VolumePasses<T>::convolve(
          conv, Volumes(x), deep_filters_of<T>(widened(weight)),
          address_or_null<T>(widened(bias, row_major(1))), Volumes(out), reader);
      if (alarm && reader != nullptr) reader->forget();
      return !alarm || is_sound<T>(out, {x});
    });
  } else if (suits_product(conv, x, y)) {
    is_done = convolve_by_product(conv, x, weight, bias, y);
  }
  if (!is_done) convolve_by_planes(conv, x, weight, bias, y);
}

void transpose_volumes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                       const Tensor& y, const Tensor& bias, const Tensor& x_out,
                       const Tensor& weight_out) {
  bool is_done = false;
  const auto by_ring = [&]<class T>(T) {
    using Volumes = winograd::JoinedImages<T>;
    const Tensor dx = x_out.defined() && y.dtype() == DType::float16 ? wide_for(x_out) : x_out;
    const auto volumes = dx.defined() ? std::optional<Volumes>(dx) : std::nullopt;
    // What is not wanted stands in for itself, by a tensor of the same shape.
    const Tensor dw = weight_out.defined() ? wide_for(weight_out) : widened(weight);
    const Tensor input = weight_out.defined() ? x : dx;
    const Tensor filters = weight_out.defined() && x_out.defined() ? widened(weight) : dw;
    const auto gradient = deep_filters_of<T>(dw);
    const bool alarm = winograd::VolumePasses<T>::go_back(
        conv, Volumes(input), deep_filters_of<T>(filters), Volumes(y),
        address_or_null<T>(widened(bias, row_major(1))), volumes ? &*volumes : nullptr,
        weight_out.defined() ? &gradient : nullptr);
    is_done = !alarm || ((!x_out.defined() || is_sound<T>(dx, {y})) &&
                         (!weight_out.defined() || is_sound<T>(dw, {x, y})));
    if (x_out.defined()) round_into(dx, x_out);
    if (weight_out.defined()) round_into(dw, weight_out);
  };
  if (suits_ring(conv, x, y)) {
    with_real(y.dtype(), by_ring);
  } else if (suits_product(conv, x, y) && (!x_out.defined() || is_tiled(conv, x, y))) {
    is_done = (!x_out.defined() || spread_by_product(conv, y, weight, bias, x_out)) &&
              (!weight_out.defined() || weight_by_product(conv, x, y, weight_out));
  }
  if (!is_done) transpose_by_planes(conv, x, weight, y, bias, x_out, weight_out);
}

}  // namespace spool::cpu
