// Max pooling on channels-last images, a packet of channels at a time. Taps are numbered row by row
// within the window. Every kernel loops over what it writes, so threads never share an element.

#include <cstring>
#include <limits>
#include <vector>

#include "cpu/runtime/parallel.hpp"
#include "cpu/windows/image.hpp"

namespace spool::cpu {
namespace {

/// Tap numbers are stored as int32, and compared and chosen in the lanes of the values.
template <class T>
struct TapNumbers {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias.
  typedef std::int32_t Stored __attribute__((vector_size(lanes<T> * 4)));

  static std::size_t bytes(Full /*count*/) { return sizeof(Stored); }
  static std::size_t bytes(std::int64_t count) {
    return std::min(static_cast<std::size_t>(count) * 4, sizeof(Stored));
  }

  /// Whether part of a packet can be moved by a mask, which is far quicker than a call of `memcpy`.
#ifdef EIGEN_VECTORIZE_AVX2
  static constexpr bool has_masks = std::is_same_v<T, float>;
#else
  static constexpr bool has_masks = false;
#endif

  static Packet<T> load(const std::int32_t* from, auto count) {
    Stored stored{};
    if constexpr (has_masks) {
      stored = std::bit_cast<Stored>(cpu::load(reinterpret_cast<const T*>(from), count));
    } else {
      std::memcpy(&stored, from, bytes(count));
    }
    return __builtin_convertvector(stored, Packet<T>);
  }
  static void store(std::int32_t* to, Packet<T> taps, auto count) {
    const Stored stored = __builtin_convertvector(taps, Stored);
    if constexpr (has_masks) {
      cpu::store(reinterpret_cast<T*>(to), std::bit_cast<Packet<T>>(stored), count);
    } else {
      std::memcpy(to, &stored, bytes(count));
    }
  }
};

/// Calls `visit(image, y)` for each row of `out`.
template <class T, class Visit>
void for_each_row(const Images<T>& out, const Visit& visit) {
  parallel_for(out.count * out.height, grain_for(2 * out.width * out.channels),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t row = begin; row < end; ++row)
                   visit(row / out.height, row % out.height);
               });
}

/// The part of a window that is inside the image.
template <class S, class T = Wide<S>>
struct Seen {
  /// Calls `visit(values, tap)` for each of its pixels, with the channels from `c` on.
  template <class Visit>
  void for_each(std::int64_t c, const Visit& visit) const {
    for (std::int64_t i = 0; i < size[0]; ++i) {
      Packet<T> tap = first_tap + static_cast<T>(i * taps_across);
      for (std::int64_t j = 0; j < size[1]; ++j, tap += 1)
        visit(first + (i * strides[0]) + (j * strides[1]) + c, tap);
    }
  }

  const S* first;
  Pair size;
  Pair strides;
  Packet<T> first_tap;
  std::int64_t taps_across;
};

/// Calls `visit(window, offset in y, channel, count)` for each packet of `y`.
template <class S, class Visit>
void for_each_window(const Window& window, const Tensor& x, const Tensor& y, const Visit& visit) {
  using T = Wide<S>;
  const Tensor values = as_images(x, y.dtype());
  const Images<S> in(values);
  const Images<S> out(y);
  const Slides slides = slides_of(window, x);
  const std::vector<Stretch> stretches = slides[1].stretches(out.width);
  for_each_row(out, [&](std::int64_t image, std::int64_t row) {
    const Visit own = visit;  // Local copies, which no store can change.
    const std::int64_t channels = out.channels;
    const Interval down = slides[0].taps_of(row);
    std::int64_t at = out.pixel(image, row, 0) - out.data;
    for (const Stretch& stretch : stretches) {
      const Interval across = stretch.taps;
      const bool reads = down.size() > 0 && across.size() > 0;
      Seen<S> seen = {
          in.data,
          {reads ? down.size() : 0, across.size()},
          {slides[0].step * in.row_stride, slides[1].step * in.pixel_stride},
          broadcast(static_cast<T>(reads ? (down.begin * slides[1].taps) + across.begin : -1)),
          slides[1].taps};
      for (std::int64_t column = stretch.outputs.begin; column < stretch.outputs.end;
           ++column, at += channels) {
        if (reads)
          seen.first =
              in.pixel(image, slides[0].at(row, down.begin), slides[1].at(column, across.begin));
        for_each_packet<T>(channels,
                           [&](std::int64_t c, auto count) { own(seen, at + c, c, count); });
      }
    }
  });
}

/// Adds to each of `pixels` pixels of `x` the values of `y` that chose the tap `tap`.
template <class T>
void add_chosen(const T* y, std::int64_t y_step, const std::int32_t* taps, T tap, T* x,
                std::int64_t x_step, std::int64_t pixels, std::int64_t channels) {
  if (channels < lanes<T>) {  // Each part of a packet would wait for the one stored before it.
    for (std::int64_t c = 0; c < channels; ++c) {
      for (std::int64_t p = 0; p < pixels; ++p) {
        const std::array<T, 2> terms = {0, y[(p * y_step) + c]};
        x[(p * x_step) + c] +=
            terms[taps[(p * channels) + c] == static_cast<std::int32_t>(tap) ? 1 : 0];
      }
    }
    return;
  }
  for (std::int64_t p = 0; p < pixels; ++p) {
    for_each_packet<T>(channels, [=](std::int64_t c, auto count) {
      const auto chosen = TapNumbers<T>::load(taps + (p * channels) + c, count) == tap;
      T* const to = x + (p * x_step) + c;
      store(to, load(to, count) + (chosen ? load(y + (p * y_step) + c, count) : Packet<T>{}),
            count);
    });
  }
}

/// Writes a row of windows that lie side by side, whose first tap in it is `first_tap`.
template <class S, class T>
void spread_chosen(const S* y, std::int64_t y_step, const std::int32_t* taps, T first_tap,
                   std::int64_t taps_across, S* x, std::int64_t windows, std::int64_t channels) {
  for (std::int64_t p = 0; p < windows; ++p, y += y_step, taps += channels) {
    for_each_packet<T>(channels, [=](std::int64_t c, auto count) {
      const Packet<T> value = load(y + c, count);
      Packet<T> further = TapNumbers<T>::load(taps + c, count) - first_tap;
      for (std::int64_t j = 0; j < taps_across; ++j, further -= 1) {
        prepare_to_write(x + (j * channels) + c);
        store(x + (j * channels) + c, further == 0 ? value : Packet<T>{}, count);
      }
    });
    x += taps_across * channels;
  }
}

}  // namespace

template <>
void compute(const kernel::MaxPool& call) {
  const auto& [window, x, y, taps] = call;
  produce_stored(y, [&]<class S>(S, const Tensor& out) {
    using T = Wide<S>;
    for_each_window<S>(window, x, out,
                       [to = address<S>(out), chosen = address_or_null<std::int32_t>(taps)](
                           const Seen<S>& seen, std::int64_t at, std::int64_t c, auto count) {
                         Packet<T> best = broadcast(-std::numeric_limits<T>::infinity());
                         Packet<T> best_tap = seen.first_tap;
                         seen.for_each(c, [&](const S* from, Packet<T> tap) {
                           const Packet<T> value = load(from, count);
                           const auto wins = (value > best) | (value != value);
                           best = wins ? value : best;
                           best_tap = wins ? tap : best_tap;
                         });
                         store(to + at, best, count);
                         if (chosen != nullptr) TapNumbers<T>::store(chosen + at, best_tap, count);
                       });
  });
}

template <>
void compute(const kernel::GatherTaps& call) {
  const auto& [window, x, taps, y] = call;
  produce_stored(y, [&]<class S>(S, const Tensor& out) {
    using T = Wide<S>;
    for_each_window<S>(window, x, out,
                       [to = address<S>(out), chosen = address<std::int32_t>(taps)](
                           const Seen<S>& seen, std::int64_t at, std::int64_t c, auto count) {
                         const Packet<T> choice = TapNumbers<T>::load(chosen + at, count);
                         Packet<T> value{};
                         seen.for_each(c, [&](const S* from, Packet<T> tap) {
                           value = choice == tap ? load(from, count) : value;
                         });
                         store(to + at, value, count);
                       });
  });
}

template <>
void compute(const kernel::ScatterTaps& call) {
  const auto& [window, y, taps, x] = call;
  const Images<std::int32_t> chosen(taps);
  if (window.kernel == window.stride && window.padding == Pair{} && window.dilation == Pair{1, 1} &&
      chosen.height * window.kernel[0] == x.shape()[2] &&
      chosen.width * window.kernel[1] == x.shape()[3]) {
    produce_stored(x, [&]<class S>(S, const Tensor& target) {
      const Tensor values = as_images(y, target.dtype());
      const Images<S> in(values);
      const Images<S> out(target);
      for_each_row(out, [&](std::int64_t image, std::int64_t row) {
        const std::int64_t from = row / window.kernel[0];
        spread_chosen(in.pixel(image, from, 0), in.pixel_stride, chosen.pixel(image, from, 0),
                      static_cast<Wide<S>>(row % window.kernel[0] * window.kernel[1]),
                      window.kernel[1], out.pixel(image, row, 0), in.width, out.channels);
      });
    });
    return;
  }
  produce(x, [&]<class T>(T, const Tensor& target) {
    const Tensor values = as_images(y);
    const Images<T> in(values);
    const Images<T> out(target);
    const Slides slides = slides_of(window, x);
    for_each_row(out, [&](std::int64_t image, std::int64_t row) {
      std::fill_n(out.pixel(image, row, 0), out.width * out.channels, T{0});
      for (std::int64_t i = slides[0].taps - 1; i >= 0; --i) {
        const std::int64_t reach = row - slides[0].at(0, i);
        const std::int64_t from = reach / slides[0].stride;
        if (reach < 0 || reach % slides[0].stride != 0 || from >= in.height) continue;
        for (std::int64_t j = slides[1].taps - 1; j >= 0; --j) {
          const Interval columns = slides[1].outputs_of(j, in.width);
          if (columns.size() == 0) continue;
          add_chosen(in.pixel(image, from, columns.begin), in.pixel_stride,
                     chosen.pixel(image, from, columns.begin),
                     static_cast<T>((i * slides[1].taps) + j),
                     out.pixel(image, row, slides[1].at(columns.begin, j)),
                     slides[1].stride * out.pixel_stride, columns.size(), out.channels);
        }
      }
    });
  });
}

}  // namespace spool::cpu
