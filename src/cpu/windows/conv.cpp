// Chooses a convolution's kernel: Winograd's, and if that does not suit or its result is not sound,
// a depthwise one or a product.

#include "cpu/windows/conv.hpp"

#include "core/volumes.hpp"
#include "cpu/products/mending.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/windows/depthwise.hpp"
#include "cpu/windows/direct_conv.hpp"
#include "cpu/winograd/winograd.hpp"

namespace spool::cpu {
namespace {

bool is_depthwise(const Convolution& conv, const Tensor& w) {
  return conv.groups > 1 && conv.groups == w.shape()[0] && w.shape()[1] == 1;
}

/// Whether these are volumes that would have a faster kernel as images, or less padding.
bool suits_planes(const Convolution& conv, const Tensor& x, const Tensor& w, const Tensor& y) {
  const std::int64_t summed = std::min(w.shape()[1] * conv.depth.kernel, w.shape()[0]);
  return y.dim() == 5 && (is_depthwise(conv, w) || winograd::suits(conv, summed, y.shape()) ||
                          conv.depth.padding > x.shape()[2]);
}

Tensor as_filters(const Convolution& conv, const Tensor& w) {
  return is_depthwise(conv, w) ? widened(w, filter_order()) : widened(w);
}

template <class T>
void transpose_depthwise(const Convolution& conv, const Tensor& y, const Tensor& w, const T* bias,
                         const Tensor& x) {
  const Shape& s = w.strides();
  for (const Phase& down : phases_of(conv.axis(0), x.shape()[2])) {
    for (const Phase& across : phases_of(conv.axis(1), x.shape()[3])) {
      const Tensor part = narrowed(narrowed(x, 2, down.first, down.positions, conv.stride[0]), 3,
                                   across.first, across.positions, conv.stride[1]);
      const Slides slides = {{{y.shape()[2], down.first_y, 1, down.y_step, down.tap_count},
                              {y.shape()[3], across.first_y, 1, across.y_step, across.tap_count}}};
      depthwise::convolve<T>(Images<T>(y), slides,
                             address<T>(w) + (down.first_tap * s[2]) + (across.first_tap * s[3]),
                             {down.tap_step * s[2], across.tap_step * s[3]}, bias, Images<T>(part));
    }
  }
}

/// For a kernel that could not apply it as it went.
void apply_epilogue(const Epilogue* epilogue, const Tensor& y) {
  if (epilogue == nullptr) return;
  with_stored(y.dtype(), [&]<class S>(S) {
    const Finish<S> finish(*epilogue, y);
    S* const sums = address<S>(y);
    parallel_for(y.numel(), grain_for(1), [&](std::int64_t begin, std::int64_t end) {
      finish.apply(sums + begin, end - begin);
    });
  });
}

void convolve_by_sums(const kernel::Conv& call) {
  const auto& [conv, x, weight, bias, y, epilogue] = call;
  const Tensor w = as_filters(conv, weight);
  const Tensor shift = widened(bias, row_major(1));
  // A sum is rounded before anything is added to it, as it would be by two ops.
  const bool finishes =
      epilogue != nullptr && (y.dtype() == w.dtype() || !epilogue->addend.defined());
  produce(y, [&]<class T>(T, const Tensor& out) {
    const Finish<T> own(finishes ? *epilogue : Epilogue(), out);
    const Finish<T>* const finish = finishes ? &own : nullptr;
    is_depthwise(conv, w)
        ? depthwise::convolve<T>(Images<T>(as_images(x)), slides_of(conv, x), address<T>(w),
                                 {w.strides()[2], w.strides()[3]}, address_or_null<T>(shift),
                                 Images<T>(out), finish)
        : Direct<T>::convolve(conv, x, w, address_or_null<T>(shift), out, finish);
  });
  if (!finishes) apply_epilogue(epilogue, y);
}

/// `transpose_by_planes` or Winograd's method, if either suits. Returns whether one did.
bool go_back(const Convolution& conv, const Tensor& x, const Tensor& weight, const Tensor& y,
             const Tensor& bias, const Tensor& x_out, const Tensor& weight_out) {
  if (winograd::go_back(conv, x, weight, y, bias, x_out, weight_out)) return true;
  if (!suits_planes(conv, x, weight, y)) return false;
  transpose_by_planes(conv, x, weight, y, bias, x_out, weight_out);
  return true;
}

}  // namespace

void convolve(const kernel::Conv& call, PixelReader* reader) {
  const auto& [conv, x, weight, bias, y, epilogue] = call;
  if (winograd::convolve(call, reader)) {
    apply_epilogue(epilogue, y);
    return;
  }
  suits_planes(conv, x, weight, y) ? convolve_by_planes(conv, x, weight, bias, y)
                                   : convolve_by_sums(call);
  if (!take_overflow()) return;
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
  if (go_back(conv, x, weight, y, bias, x, {})) return;
  produce(x, [&]<class T>(T, const Tensor& out) {
    const Tensor w = as_filters(conv, weight);
    const Tensor shift = widened(bias, row_major(1));
    is_depthwise(conv, w)
        ? transpose_depthwise<T>(conv, as_images(y), w, address_or_null<T>(shift), out)
        : Direct<T>::transpose(conv, y, w, address_or_null<T>(shift), out);
  });
  if (take_overflow())
    mend_overflow(y, weight, bias, x,
                  [&](const auto&... t) { launch(kernel::ConvTranspose{conv, t...}); });
}

template <>
void compute(const kernel::ConvWeightGradient& call) {
  const auto& [conv, x, y, weight] = call;
  if (y.numel() == 0) {
    launch(kernel::Fill{0, weight});
    return;
  }
  if (go_back(conv, x, weight, y, {}, {}, weight)) return;
  produce(weight, [&]<class T>(T, const Tensor& w) {
    const auto multiply = [&](const Tensor& images, const Tensor& gradient, const Tensor& out) {
      is_depthwise(conv, out)
          ? depthwise::filter_gradient<T>(Images<T>(as_images(images)), slides_of(conv, images),
                                          Images<T>(as_images(gradient)), address<T>(out))
          : Direct<T>::weight_gradient(conv, images, gradient, out);
    };
    multiply(x, y, w);
    if (!is_finite(w)) make_absorbing(x, y, w, multiply);
  });
  if (!take_overflow()) return;
  mend_overflow(x, y, {}, weight,
                [&](const Tensor& a, const Tensor& b, const Tensor&, const Tensor& out) {
                  launch(kernel::ConvWeightGradient{conv, a, b, out});
                });
}

template <>
void compute(const kernel::ConvGradients& call) {
  const auto& [conv, x, weight, dy, dx, dweight] = call;
  if (go_back(conv, x, weight, dy, {}, dx, dweight)) return;
  launch(kernel::ConvTranspose{conv, dy, weight, {}, dx});
  launch(kernel::ConvWeightGradient{conv, x, dy, dweight});
}

template <>
void compute(const kernel::ConvTransposeGradients& call) {
  launch(kernel::Conv{call.conv, call.dx, call.weight, {}, call.dy});
  launch(kernel::ConvWeightGradient{call.conv, call.dx, call.y, call.dweight});
}

}  // namespace spool::cpu
