// Chooses a convolution's kernel. Apart from Winograd and depthwise, each pass is a matrix product:
//
//     y[pixel, out] = x[pixel, (tap, in)]  * w[(tap, in), out]
//     x[pixel, in]  = y[pixel, (tap, out)] * w[(tap, out), in]     for each phase of the stride
//     w[(tap, in), out] = x[pixel, (tap, in)]' * y[pixel, out]
//
// The matrices are only strides over the tensors, once zero padding is written out or cut away.
//
// A pass of Winograd's that is not sound is made again as a product.

#include "cpu/windows/conv.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/products/mending.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/windows/depthwise.hpp"
#include "cpu/windows/direct_conv.hpp"
#include "cpu/windows/volume_conv.hpp"
#include "cpu/winograd/suitability.hpp"
#include "cpu/winograd/winograd.hpp"

namespace spool::cpu {
namespace {

using winograd::JoinedImages;

template <class T>
winograd::Filters<T> filters_of(const Tensor& w) {
  const Shape& s = w.strides();
  return {address<T>(w), s[1], s[0], s[2], s[3]};
}

/// The pixels of `t`: `count` of them along each axis, `step` apart.
Axis pixels(const Tensor& t, Pair count, Pair step = {1, 1}) {
  const Shape& s = t.strides();
  return {{t.shape()[0], s[0]}, {count[0], step[0] * s[2]}, {count[1], step[1] * s[3]}};
}

/// A window on `t`: `count` taps along each axis, `step` apart, and `channels` along `channel_dim`.
Axis taps(const Tensor& t, Pair count, Pair step, std::int64_t channel_dim, std::int64_t channels) {
  const Shape& s = t.strides();
  return {{count[0], step[0] * s[2]}, {count[1], step[1] * s[3]}, {channels, s[channel_dim]}};
}

Pair size_of(const Tensor& images) { return {images.shape()[2], images.shape()[3]}; }

bool is_depthwise(const Convolution& conv, const Tensor& w) {
  return conv.groups > 1 && conv.groups == w.shape()[0] && w.shape()[1] == 1;
}

/// Along one axis, the positions `first`, `first + stride`, ... of x are all reached by the same
/// evenly spaced taps, so they are a plain convolution of y with those taps.
struct Phase {
  Phase(const Convolution& conv, std::size_t axis, std::int64_t first, std::int64_t size) {
    const std::int64_t stride = conv.stride[axis];
    const std::int64_t dilation = conv.dilation[axis];
    positions = ceil_div(size - first, stride);
    tap_step = stride / std::gcd(stride, dilation);
    y_step = -dilation * tap_step / stride;
    for (std::int64_t tap = 0; tap < std::min(tap_step, conv.kernel[axis]); ++tap) {
      const std::int64_t reach = first + conv.padding[axis] - (tap * dilation);
      if (reach % stride != 0) continue;
      first_tap = tap;
      tap_count = ceil_div(conv.kernel[axis] - tap, tap_step);
      first_y = reach / stride;
    }
  }

  std::int64_t positions;
  std::int64_t first_tap = 0, tap_count = 0, tap_step;
  std::int64_t first_y = 0, y_step;  // What the first position reads, tap by tap.
};

/// Calls `visit(row, column, down, across)` for each phase of `x`.
template <class Visit>
void for_each_phase(const Convolution& conv, const Tensor& x, const Visit& visit) {
  for (std::int64_t row = 0; row < std::min(conv.stride[0], x.shape()[2]); ++row) {
    for (std::int64_t column = 0; column < std::min(conv.stride[1], x.shape()[3]); ++column)
      visit(row, column, Phase(conv, 0, row, x.shape()[2]), Phase(conv, 1, column, x.shape()[3]));
  }
}

template <class T>
T* pixel_at(const Tensor& t, std::int64_t row, std::int64_t column) {
  return address<T>(t) + (row * t.strides()[2]) + (column * t.strides()[3]);
}

template <class T>
void transpose_depthwise(const Convolution& conv, const Tensor& y, const Tensor& w, const T* bias,
                         const Tensor& x) {
  for_each_phase(
      conv, x, [&](std::int64_t row, std::int64_t column, const Phase& down, const Phase& across) {
        const Tensor part = narrowed(narrowed(x, 2, row, down.positions, conv.stride[0]), 3, column,
                                     across.positions, conv.stride[1]);
        const Slides slides = {
            {{y.shape()[2], down.first_y, 1, down.y_step, down.tap_count},
             {y.shape()[3], across.first_y, 1, across.y_step, across.tap_count}}};
        depthwise::convolve<T>(Images<T>(y), slides,
                               pixel_at<T>(w, down.first_tap, across.first_tap),
                               {down.tap_step * w.strides()[2], across.tap_step * w.strides()[3]},
                               bias, Images<T>(part));
      });
}

/// Whether the windows lie side by side along each row of `x`, and fill it.
bool fills_rows(const Convolution& conv, const Tensor& x, const Tensor& y) {
  return conv.kernel[1] == conv.stride[1] && conv.dilation[1] == 1 && conv.padding[1] == 0 &&
         x.shape()[3] == y.shape()[3] * conv.stride[1];
}

template <class T>
void transpose_by_phases(Convolution conv, const Tensor& images, const Tensor& w, const T* bias,
                         const Tensor& x) {
  Pair before{};
  Pair after{};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    // One pixel is spread as well by any stride, and with this one no tap meets the padding.
    if (size_of(images)[axis] == 1 && conv.dilation[axis] == 1)
      conv.stride[axis] = conv.kernel[axis];
    const std::int64_t overhang =
        ((conv.kernel[axis] - 1) * conv.dilation[axis]) - conv.padding[axis];
    const std::int64_t last = (size_of(x)[axis] - 1 + conv.padding[axis]) / conv.stride[axis];
    before[axis] = std::max<std::int64_t>(overhang / conv.stride[axis], 0);
    after[axis] = std::max<std::int64_t>(last + 1 - size_of(images)[axis], 0);
  }
  const Tensor y = zero_padded(images, before, after);
  const std::int64_t outs = w.shape()[0] / conv.groups;
  // Where all the phases of a row read the same pixels, they are one product with more columns.
  const std::int64_t joined = conv.groups == 1 && fills_rows(conv, x, images) ? conv.stride[1] : 1;
  const Axis columns = {{joined, w.strides()[3]}, {w.shape()[1], w.strides()[1]}};
  const Scratch<T> biases(bias != nullptr ? joined * x.shape()[1] : 0);
  for (std::int64_t i = 0; i < joined && bias != nullptr; ++i)
    std::copy_n(bias, x.shape()[1], &biases[i * x.shape()[1]]);
  for_each_phase(
      conv, x, [&](std::int64_t row, std::int64_t column, const Phase& down, const Phase& across) {
        if (column % joined != 0) return;
        const Pair positions = {down.positions, across.positions};
        const Pair count = {down.tap_count, across.tap_count};
        const Matrix<T> in = {pixel_at<T>(y, before[0] + down.first_y, before[1] + across.first_y),
                              pixels(y, positions),
                              taps(y, count, {down.y_step, across.y_step}, 1, outs)};
        const Matrix<T> filters = {pixel_at<T>(w, down.first_tap, across.first_tap),
                                   taps(w, count, {down.tap_step, across.tap_step}, 0, outs),
                                   columns};
        grouped_product<T>(conv.groups, in, outs, filters, outs * w.strides()[0],
                           bias != nullptr ? biases.data() : nullptr, pixel_at<T>(x, row, column),
                           pixels(x, positions, conv.stride));
      });
}

/// The patches of a padded `x` that the pixels of `y` see.
template <class T>
Matrix<T> patches(const Convolution& conv, const Tensor& x, const Tensor& y) {
  return {address<T>(x), pixels(x, size_of(y), conv.stride),
          taps(x, conv.kernel, conv.dilation, 1, x.shape()[1] / conv.groups)};
}

template <class T>
void direct_weight_gradient(const Convolution& conv, const Tensor& x, const Tensor& y,
                            const Tensor& w) {
  const auto multiply = [&conv](const Tensor& images, const Tensor& gradient, const Tensor& out) {
    const Tensor g = as_images(gradient);
    if (is_depthwise(conv, out)) {
      depthwise::filter_gradient<T>(Images<T>(as_images(images)), slides_of(conv, images),
                                    Images<T>(g), address<T>(out));
      return;
    }
    const std::int64_t ins = out.shape()[1];
    const std::int64_t outs = out.shape()[0] / conv.groups;
    const Tensor in = zero_padded(images, conv.padding, conv.padding);
    const Matrix<T> seen = patches<T>(conv, in, g);
    grouped_product<T>(conv.groups, {seen.data, seen.columns, seen.rows}, ins,
                       {address<T>(g), pixels(g, size_of(g)), Axis(outs, 1)}, outs, nullptr,
                       address<T>(out), taps(out, conv.kernel, {1, 1}, 1, ins));
  };
  multiply(x, y, w);
  if (!is_finite(w)) make_absorbing(x, y, w, multiply);
}

template <class S>
Finish<S> finish_of(const Epilogue& epilogue, const Tensor& y) {
  return {address<S>(y), address_or_null<S>(epilogue.addend), static_cast<Wide<S>>(epilogue.low),
          static_cast<Wide<S>>(epilogue.high)};
}

/// For a kernel that could not apply it as it went.
void apply_epilogue(const Epilogue* epilogue, const Tensor& y) {
  if (epilogue == nullptr) return;
  with_stored(y.dtype(), [&]<class S>(S) {
    const Finish<S> finish = finish_of<S>(*epilogue, y);
    S* const sums = address<S>(y);
    parallel_for(y.numel(), grain_for(1), [&](std::int64_t begin, std::int64_t end) {
      finish.apply(sums + begin, end - begin);
    });
  });
}

}  // namespace

void convolve(const kernel::Conv& call, PixelReader* reader) {
  const auto& [conv, x, weight, bias, y, epilogue] = call;
  if (x.dim() == 5) {
    convolve_volumes(conv, x, weight, bias, y, reader);
    return;
  }
  const Tensor w = is_depthwise(conv, weight) ? widened(weight, filter_order()) : widened(weight);
  const Tensor shift = widened(bias, row_major(1));
  const auto by_winograd = [&]<class T>(T, const Tensor& out) {
    const bool alarm = winograd::Passes<T>::convolve(
        JoinedImages<T>(x), filters_of<T>(w), address_or_null<T>(shift), conv.padding,
        conv.dilation, JoinedImages<T>(out), w, reader);
    if (alarm && reader != nullptr) reader->forget();
    return !alarm || is_sound<T>(out, {x});
  };
  // A sum is rounded before anything is added to it, as it would be by two ops.
  const bool finishes =
      epilogue != nullptr && (y.dtype() == w.dtype() || !epilogue->addend.defined());
  const auto by_sums = [&]<class T>(T, const Tensor& out) {
    const Finish<T> own = finish_of<T>(finishes ? *epilogue : Epilogue(), out);
    const Finish<T>* const finish = finishes ? &own : nullptr;
    is_depthwise(conv, w)
        ? depthwise::convolve<T>(Images<T>(as_images(x)), slides_of(conv, x), address<T>(w),
                                 {w.strides()[2], w.strides()[3]}, address_or_null<T>(shift),
                                 Images<T>(out), finish)
        : convolve_directly<T>(slides_of(conv, x), conv.groups, x, w, address_or_null<T>(shift),
                               out, finish);
  };
  const bool is_done =
      suits_winograd(conv, w.shape()[1], y.shape()) && try_winograd(y, by_winograd);
  if (!is_done) produce(y, by_sums);
  if (is_done || !finishes) apply_epilogue(epilogue, y);
  if (!take_overflow()) return;
  if (reader != nullptr) reader->forget();
  const auto plain = [&](const auto&... t) { launch(kernel::Conv{conv, t...}); };
  // A clamp would hide what must be mended.
  epilogue != nullptr ? plain(x, weight, bias, y) : mend_overflow(x, weight, bias, y, plain);
  apply_epilogue(epilogue, y);
}

template <>
void compute(const kernel::Conv& call) {
  convolve(call, nullptr);
}

template <>
void compute(const kernel::ConvTranspose& call) {
  const auto& [conv, y, weight, bias, x] = call;
  if (x.dim() == 5) {
    transpose_volumes(conv, x, weight, y, bias, x, {});
    return;
  }
  const Tensor w = is_depthwise(conv, weight) ? widened(weight, filter_order()) : widened(weight);
  const Tensor shift = widened(bias, row_major(1));
  const auto by_winograd = [&]<class T>(T, const Tensor& out) {
    const bool alarm = winograd::Passes<T>::input_gradient(JoinedImages<T>(y), filters_of<T>(w),
                                                           address_or_null<T>(shift), conv.padding,
                                                           conv.dilation, JoinedImages<T>(out));
    return !alarm || is_sound<T>(out, {y});
  };
  if (!suits_winograd(conv, w.shape()[0], x.shape()) || !try_winograd(x, by_winograd)) {
    produce(x, [&]<class T>(T, const Tensor& out) {
      is_depthwise(conv, w)
          ? transpose_depthwise<T>(conv, as_images(y), w, address_or_null<T>(shift), out)
          : transpose_by_phases<T>(conv, y, w, address_or_null<T>(shift), out);
    });
  }
  if (take_overflow())
    mend_overflow(y, weight, bias, x, [&](const auto&... t) {
      launch(kernel::ConvTranspose{conv, t...});
    });
}

template <>
void compute(const kernel::ConvWeightGradient& call) {
  const auto& [conv, x, y, weight] = call;
  if (x.dim() == 5) {
    transpose_volumes(conv, x, weight, y, {}, {}, weight);
    return;
  }
  if (y.numel() == 0) {
    launch(kernel::Fill{0, weight});
    return;
  }
  produce(weight, [&]<class T>(T, const Tensor& w) {
    if (suits_winograd(conv, w.shape()[1], y.shape())) {
      const bool alarm = winograd::Passes<T>::filter_gradient(
          JoinedImages<T>(x), JoinedImages<T>(y), conv.padding, conv.dilation, address<T>(w));
      if (!alarm || is_sound<T>(w, {x, y})) return;
    }
    direct_weight_gradient<T>(conv, x, y, w);
  });
  if (!take_overflow()) return;
  mend_overflow(x, y, {}, weight,
                [&](const Tensor& a, const Tensor& b, const Tensor&, const Tensor& out) {
                  launch(kernel::ConvWeightGradient{conv, a, b, out});
                });
}

template <>
void compute(const kernel::ConvGradients& call) {
  const Convolution& conv = call.conv;
  const Tensor& x = call.x;
  const Tensor& weight = call.weight;
  const Tensor& dy = call.dy;
  const Tensor& dx = call.dx;
  const Tensor& dweight = call.dweight;
  if (x.dim() == 5) {
    transpose_volumes(conv, x, weight, dy, {}, dx, dweight);
    return;
  }
  const auto in_turn = [&] {
    launch(kernel::ConvTranspose{conv, dy, weight, {}, dx});
    launch(kernel::ConvWeightGradient{conv, x, dy, dweight});
  };
  if (dy.numel() == 0 || !suits_winograd(conv, std::min(x.shape()[1], dy.shape()[1]), dx.shape())) {
    in_turn();
    return;
  }
  const bool is_done = try_winograd(dx, [&]<class T>(T, const Tensor& out) {
    const Tensor w = widened(weight);
    const Tensor wide = wide_for(dweight);
    const bool alarm = winograd::Passes<T>::both_gradients(
        JoinedImages<T>(x), filters_of<T>(w), JoinedImages<T>(dy), conv.padding, conv.dilation,
        JoinedImages<T>(out), address<T>(wide));
    round_into(wide, dweight);
    return !alarm || (is_sound<T>(out, {dy}) && is_sound<T>(wide, {x, dy}));
  });
  if (!is_done) in_turn();
}

template <>
void compute(const kernel::ConvTransposeGradients& call) {
  launch(kernel::Conv{call.conv, call.dx, call.weight, {}, call.dy});
  launch(kernel::ConvWeightGradient{call.conv, call.dx, call.y, call.dweight});
}

}  // namespace spool::cpu
