// Chooses how a pass is cut up, and judges its result. The transforms mix all the pixels of a tile,
// and so spread a NaN, or the rounding error of a huge value.

#include "cpu/winograd/winograd.hpp"

#include <limits>
#include <optional>

#include "cpu/products/mending.hpp"
#include "cpu/winograd/few_tiles.hpp"
#include "cpu/winograd/one_strip.hpp"
#include "cpu/winograd/sweep.hpp"

namespace spool::cpu::winograd {
namespace {

/// So many tiles repay a thread for reading all the filters.
constexpr std::int64_t least_tiles_per_thread = 20;
/// With no more filters than this, their gradient stays in the cache beside them.
constexpr std::int64_t shared_filters = 64L * 64;

/// With small slices the filters outweigh the volumes, and a copy of those into planes costs
/// little. Every slice must read some other, in both directions.
bool suits_pass(const Convolution& conv, const Tensor& x, const Tensor& y, std::int64_t summed,
                const Shape& tiled) {
  constexpr std::int64_t fewest_tiles = 6;
  const auto [least, most] = std::minmax({x.shape()[1], y.shape()[1]});
  const detail::Axis& depth = conv.depth;
  if (x.numel() == 0 || y.numel() == 0 || depth.stride > 1 || depth.padding >= depth.kernel)
    return false;
  if (depth.kernel == 1) return suits(conv, summed, tiled);
  return depth.dilation == 1 && suits(conv, least, y.shape()) && most <= most_rows &&
         Tiling(1, {y.shape()[3], y.shape()[4]}, conv.dilation).count >= fewest_tiles;
}

/// Whether some pixels are beyond what is ordinary, and are that much larger than others too. The
/// size of a pixel is that of its largest channel.
template <class T>
bool has_outliers(const Images<T>& images) {
  T least = std::numeric_limits<T>::infinity();
  T most = 0;
  for (std::int64_t row = 0; row < images.count * images.height; ++row) {
    for (std::int64_t column = 0; column < images.width; ++column) {
      const T* const pixel = images.pixel(row / images.height, row % images.height, column);
      Packet<T> sizes{};
      for_each_packet<T>(images.channels, [&](std::int64_t c, auto count) {
        sizes = Eigen::internal::pmax(sizes, Eigen::internal::pabs(load(pixel + c, count)));
      });
      const T size = Eigen::internal::predux_max(sizes);
      least = std::min(least, size);
      most = std::max(most, size);
    }
  }
  return most > largest_ordinary * std::max<T>(least, 1);
}

/// Whether to keep what a pass, which has raised an alarm, made `out` from `images`.
template <class T>
bool is_sound(const Tensor& out, std::initializer_list<Tensor> images) {
  return !out.defined() || (is_finite(out) && std::ranges::none_of(images, [](const Tensor& t) {
                              return has_outliers(Images<T>(as_slices(t, dtype_of<T>)));
                            }));
}

template <class T>
void forward(const Problem<T>& p, const Filters<T>& filters, const Tensor& weight, const T* bias,
             PixelReader* reader) {
  const bool are_many = p.filters() >= many_filters;
  // Threads that divide tiles share no memory that is written.
  const std::int64_t threads = available_threads();
  const bool divides_tiles = threads > 1 && p.tiling.count >= threads * least_tiles_per_thread;
  if (filters.taps > 1 || (!are_many && (p.tiling.count > few_tiles || divides_tiles))) {
    // Filters are soon made beside volumes, and kept ones would pin the heap between large buffers.
    sweep_forward(p, filters, filters.taps > 1 ? Tensor() : weight, bias, reader);
  } else if (are_many && suits_one_strip(p, filters)) {
    convolve_one_strip(p, filters, weight, bias);
  } else {
    convolve_by_chunks(p, filters, are_many ? Tensor() : weight, bias);
  }
}

/// The convolution that goes back from the output to the input.
Convolution opposite(Convolution conv) {
  for (const int axis : {0, 1}) conv.padding[axis] = (2 * conv.dilation[axis]) - conv.padding[axis];
  conv.depth.padding = conv.depth.kernel - 1 - conv.depth.padding;
  return conv;
}

/// `dx` and `dw` are ready for the kernels, or undefined. Returns whether there was an alarm.
template <class T>
bool backward(const Convolution& conv, const Tensor& x, const Tensor& weight, const Tensor& y,
              const Tensor& bias, const Tensor& dx, const Tensor& dw) {
  const JoinedImages<T> from(y);
  const JoinedImages<T> to(dx.defined() ? dx : x);
  const JoinedImages<T> input = dx.defined() && dw.defined() ? JoinedImages<T>(x) : to;
  const Problem<T> back(opposite(conv), from, to);
  const Tensor w = dx.defined() ? widened(weight) : dw;
  const Filters<T> filters = Filters<T>::of(w).turned().swapped();
  const bool is_deep = filters.taps > 1;
  const bool shares = dx.defined() && dw.defined() && to.channels <= most_rows &&
                      back.filters() <= shared_filters &&
                      (is_deep || back.tiling.count > few_tiles);
  if (dx.defined() && !shares)
    forward<T>(back, filters, {}, address_or_null<T>(widened(bias, row_major(1))), nullptr);
  if (shares || (is_deep && dw.defined())) {
    sweep_back(back, shares ? &filters : nullptr, input, Filters<T>::of(dw));
  } else if (dw.defined()) {
    const Problem<T> p(conv, input, from);
    gradient_by_chunks(p, Filters<T>::of(dw));
    back.note(p.is_alarmed);
  }
  return back.is_alarmed;
}

}  // namespace

bool suits(const Convolution& conv, std::int64_t summed, const Shape& tiled) {
  if (conv.kernel != Pair{3, 3} || conv.stride != Pair{1, 1} || conv.groups != 1 || summed < 8)
    return false;
  const Pair size = {tiled[-2], tiled[-1]};
  return size[0] * size[1] > 6 * Tiling(1, size, conv.dilation).count;
}

bool convolve(const kernel::Conv& call, PixelReader* reader) {
  if (!suits_pass(call.conv, call.x, call.out, call.x.shape()[1], call.out.shape())) return false;
  bool is_done = false;
  produce_stored(call.out, [&]<class S>(S, const Tensor& out) {
    using T = Wide<S>;
    const Tensor w = widened(call.weight);
    const JoinedImages<T> x(call.x);
    const JoinedImages<T> y(out);
    const Problem<T> p(call.conv, x, y);
    forward<T>(p, Filters<T>::of(w), w, address_or_null<T>(widened(call.bias, row_major(1))),
               reader);
    if (p.is_alarmed && reader != nullptr) reader->forget();
    is_done = !p.is_alarmed || is_sound<T>(out, {call.x});
  });
  return is_done;
}

bool go_back(const Convolution& conv, const Tensor& x, const Tensor& weight, const Tensor& y,
             const Tensor& bias, const Tensor& x_out, const Tensor& weight_out) {
  const std::int64_t summed = std::min(x_out.defined() ? y.shape()[1] : INT64_MAX,
                                       weight_out.defined() ? x.shape()[1] : INT64_MAX);
  if (!suits_pass(conv, x, y, summed, (x_out.defined() ? x : y).shape())) return false;
  const Tensor dx = x_out.defined() && y.dtype() == DType::float16 ? wide_for(x_out) : x_out;
  const Tensor dw = weight_out.defined() ? wide_for(weight_out) : weight_out;
  bool is_done = false;
  with_real(y.dtype(), [&]<class T>(T) {
    is_done = !backward<T>(conv, x, weight, y, bias, dx, dw) ||
              (is_sound<T>(dx, {y}) && is_sound<T>(dw, {x, y}));
  });
  if (dx.defined()) round_into(dx, x_out);
  if (dw.defined()) round_into(dw, weight_out);
  return is_done;
}

}  // namespace spool::cpu::winograd
