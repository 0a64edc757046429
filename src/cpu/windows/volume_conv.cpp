// Volumes go down the depth through Winograd's ring where that suits, and else are folded into
// planes.

#include "cpu/windows/volume_conv.hpp"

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

}  // namespace

void convolve_volumes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const Tensor& y) {
  bool is_done = false;
  if (suits_ring(conv, x, y)) {
    produce(y, [&]<class T>(T, const Tensor& out) {
      using Volumes = winograd::Volumes<T>;
      const bool alarm = winograd::VolumePasses<T>::convolve(
          conv, Volumes(as_images(x)), deep_filters_of<T>(widened(weight)),
          address_or_null<T>(widened(bias, row_major(1))), Volumes(out));
      is_done = !alarm || is_sound<T>(out, {x});
    });
  }
  if (!is_done) convolve_by_planes(conv, x, weight, bias, y);
}

void transpose_volumes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                       const Tensor& y, const Tensor& bias, const Tensor& x_out,
                       const Tensor& weight_out) {
  bool is_done = false;
  const auto by_ring = [&]<class T>(T) {
    using Volumes = winograd::Volumes<T>;
    // What is not wanted stands in for itself, by a tensor of the same shape.
    const Tensor dx = x_out.defined() ? wide_for(x_out) : as_images(x);
    const Tensor dw = weight_out.defined() ? wide_for(weight_out) : widened(weight);
    const Tensor input = weight_out.defined() && x_out.defined() ? as_images(x) : dx;
    const Tensor filters = weight_out.defined() && x_out.defined() ? widened(weight) : dw;
    const Volumes volumes(dx);
    const auto gradient = deep_filters_of<T>(dw);
    const bool alarm = winograd::VolumePasses<T>::go_back(
        conv, Volumes(input), deep_filters_of<T>(filters), Volumes(as_images(y)),
        address_or_null<T>(widened(bias, row_major(1))), x_out.defined() ? &volumes : nullptr,
        weight_out.defined() ? &gradient : nullptr);
    is_done = !alarm || ((!x_out.defined() || is_sound<T>(dx, {y})) &&
                         (!weight_out.defined() || is_sound<T>(dw, {x, y})));
    if (x_out.defined()) round_into(dx, x_out);
    if (weight_out.defined()) round_into(dw, weight_out);
  };
  if (suits_ring(conv, x, y)) with_real(y.dtype(), by_ring);
  if (!is_done) transpose_by_planes(conv, x, weight, y, bias, x_out, weight_out);
}

}  // namespace spool::cpu
