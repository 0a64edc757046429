#include "cpu/windows/depthwise.hpp"

#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu::depthwise {

namespace {

constexpr int pixels_at_once = 8;

/// Neighbouring outputs of one row or column, which have the same taps. Pointers are to the first
/// tap.
template <class T>
struct Run {
  const T* in;
  const T* filters;
  const T* bias;
  T* out;
  Pair taps;
  Pair in_strides;  ///< From tap to tap, like the next.
  Pair filter_strides;
  std::int64_t in_step;  ///< From output to output, like the next.
  std::int64_t out_step;
  std::int64_t channels;
  const Finish<T>* finish;

  /// Calls `add(weights, source, sums)` for each row of taps, and stores a packet of each output.
  template <int Pixels>
  void sum_rows(std::int64_t c, auto count, const auto& add) const {
    std::array<Packet<T>, Pixels> sums;
    sums.fill(bias != nullptr ? load(bias + c, count) : Packet<T>{});
    for (std::int64_t i = 0; i < taps[0]; ++i)
      add(filters + (i * filter_strides[0]) + c, in + (i * in_strides[0]) + c, sums);
    if (finish != nullptr) {
      for (int p = 0; p < Pixels; ++p)
        sums[p] = (*finish)(sums[p], out + (p * out_step) + c, count);
    }
    for (int p = 0; p < Pixels; ++p) store(out + (p * out_step) + c, sums[p], count);
  }
};

/// One packet of channels of `Pixels` outputs. Their sums are independent, and share each weight.
template <int Pixels, class T>
void convolve_packet(const Run<T>& r, std::int64_t c, auto count) {
  r.template sum_rows<Pixels>(c, count, [&](const T* weights, const T* source, auto& sums) {
    // With few pixels, rows are summed apart, so that they need not wait for each other.
    std::array<Packet<T>, Pixels> row{};
    auto& into = Pixels < 4 ? row : sums;
    for (std::int64_t j = 0; j < r.taps[1];
         ++j, weights += r.filter_strides[1], source += r.in_strides[1]) {
      const Packet<T> weight = load(weights, count);
      for (int p = 0; p < Pixels; ++p) into[p] += weight * load(source + (p * r.in_step), count);
    }
    for (int p = 0; p < Pixels && Pixels < 4; ++p) sums[p] += row[p];
  });
}

/// The same where each output's window is one tap on from the last one's. The inputs then slide
/// through registers, so that each is loaded once for a row of taps. It needs 32 registers.
template <int Pixels, class T>
void slide_packet(const Run<T>& r, std::int64_t c, auto count) {
  r.template sum_rows<Pixels>(c, count, [&](const T* weights, const T* source, auto& sums) {
    std::array<Packet<T>, Pixels> seen;
    for (int p = 1; p < Pixels; ++p, source += r.in_step) seen[p] = load(source, count);
    for (std::int64_t j = 0; j < r.taps[1];
         ++j, weights += r.filter_strides[1], source += r.in_step) {
      const Packet<T> weight = load(weights, count);
#pragma GCC unroll 8
      for (int p = 0; p < Pixels; ++p) {
        seen[p] = p + 1 < Pixels ? seen[p + 1] : load(source, count);
        sums[p] += weight * seen[p];
      }
    }
  });
}

/// Takes `Pixels` outputs at a time while there are that many, and then fewer.
template <int Pixels, class T>
[[gnu::flatten]] void convolve_run(Run<T> r, std::int64_t pixels) {
  for (; pixels >= Pixels; pixels -= Pixels) {
    for_each_packet<T>(r.channels, [&](std::int64_t c, auto count) {
      if constexpr (2 * Pixels < registers && Pixels == pixels_at_once) {
        if (r.in_step == r.in_strides[1]) return slide_packet<Pixels>(r, c, count);
      }
      convolve_packet<Pixels>(r, c, count);
    });
    r.in += Pixels * r.in_step;
    r.out += Pixels * r.out_step;
  }
  if constexpr (Pixels > 1) {
    if (pixels > 0) convolve_run<Pixels / 2>(r, pixels);
  }
}

/// Adds to `sums` the products of `pixels` pairs of pixels.
template <class T>
void add_products(const T* a, std::int64_t a_step, const T* b, std::int64_t b_step,
                  std::int64_t pixels, std::int64_t channels, T* sums) {
  for_each_packet<T>(channels, [=](std::int64_t c, auto count) {
    const auto term = [=](std::int64_t p) {
      return load(a + (p * a_step) + c, count) * load(b + (p * b_step) + c, count);
    };
    std::array<Packet<T>, 4> parts{};
    std::int64_t p = 0;
    for (; p + 4 <= pixels; p += 4) {
      for (int i = 0; i < 4; ++i) parts[i] += term(p + i);
    }
    for (; p < pixels; ++p) parts[0] += term(p);
    store(sums + c, load(sums + c, count) + ((parts[0] + parts[1]) + (parts[2] + parts[3])), count);
  });
}

}  // namespace

template <class T>
void convolve(const Images<T>& in, const Slides& slides, const T* filters, Pair filter_strides,
              const T* bias, const Images<T>& out, const Finish<T>* finish) {
  const std::vector<Stretch> bands = slides[0].stretches(out.height, pixels_at_once);
  const std::vector<Stretch> stretches = slides[1].stretches(out.width);
  const auto convolve_block = [&](std::int64_t image, const Stretch& down, const Stretch& across) {
    const bool reads = down.taps.size() > 0 && across.taps.size() > 0;
    const auto run = [&](std::int64_t y, std::int64_t x, bool is_column, std::int64_t pixels) {
      const std::int64_t in_step =
          is_column ? slides[0].stride * in.row_stride : slides[1].stride * in.pixel_stride;
      convolve_run<pixels_at_once, T>(
          {reads ? in.pixel(image, slides[0].at(y, down.taps.begin),
                            slides[1].at(x, across.taps.begin))
                 : in.data,
           reads ? filters + (down.taps.begin * filter_strides[0]) +
                       (across.taps.begin * filter_strides[1])
                 : filters,
           bias,
           out.pixel(image, y, x),
           {reads ? down.taps.size() : 0, across.taps.size()},
           {slides[0].step * in.row_stride, slides[1].step * in.pixel_stride},
           filter_strides,
           in_step,
           is_column ? out.row_stride : out.pixel_stride,
           out.channels,
           finish},
          pixels);
    };
    // Borders, and what is left of the rows, go by columns if those are longer.
    const std::int64_t left = across.outputs.size() % pixels_at_once;
    const std::int64_t width = across.outputs.size() - (left < down.outputs.size() ? left : 0);
    for (std::int64_t y = down.outputs.begin; y < down.outputs.end && width > 0; ++y)
      run(y, across.outputs.begin, false, width);
    for (std::int64_t x = across.outputs.begin + width; x < across.outputs.end; ++x)
      run(down.outputs.begin, x, true, down.outputs.size());
  };
  const std::int64_t cost = out.width * out.channels * slides[0].taps * slides[1].taps;
  parallel_for(
      out.count * std::ssize(bands), grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t task = begin; task < end; ++task) {
          for (const Stretch& across : stretches)
            convolve_block(task / std::ssize(bands), bands[task % std::ssize(bands)], across);
        }
      });
}

template <class T>
void filter_gradient(const Images<T>& in, const Slides& slides, const Images<T>& out, T* filters) {
  const std::int64_t size = slides[0].taps * slides[1].taps * out.channels;
  const std::int64_t rows = out.count * out.height;
  std::vector<Interval> columns_of(slides[1].taps);
  for (std::int64_t j = 0; j < slides[1].taps; ++j)
    columns_of[j] = slides[1].outputs_of(j, out.width);

  // Each thread sums its rows into filters of its own.
  const std::int64_t parts =
      std::clamp<std::int64_t>(rows / grain_for(out.width * size / 4), 1, available_threads());
  const Scratch<T> partial(parts * size);
  std::fill_n(partial.data(), parts * size, T{0});
  parallel_for(parts, 1, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t row = part_begin(rows, parts, first); row < part_begin(rows, parts, last);
         ++row) {
      const std::int64_t image = row / out.height;
      const std::int64_t y = row % out.height;
      const Interval down = slides[0].taps_of(y);
      for (std::int64_t i = down.begin; i < down.end; ++i) {
        for (std::int64_t j = 0; j < slides[1].taps; ++j) {
          const Interval columns = columns_of[j];
          if (columns.size() == 0) continue;
          add_products(in.pixel(image, slides[0].at(y, i), slides[1].at(columns.begin, j)),
                       slides[1].stride * in.pixel_stride, out.pixel(image, y, columns.begin),
                       out.pixel_stride, columns.size(), out.channels,
                       &partial[(first * size) + (((i * slides[1].taps) + j) * out.channels)]);
        }
      }
    }
  });
  std::copy_n(partial.data(), size, filters);
  for (std::int64_t part = 1; part < parts; ++part) {
    for (std::int64_t i = 0; i < size; ++i) filters[i] += partial[(part * size) + i];
  }
}

template void convolve(const Images<float>&, const Slides&, const float*, Pair, const float*,
                       const Images<float>&, const Finish<float>*);
template void convolve(const Images<double>&, const Slides&, const double*, Pair, const double*,
                       const Images<double>&, const Finish<double>*);
template void filter_gradient(const Images<float>&, const Slides&, const Images<float>&, float*);
template void filter_gradient(const Images<double>&, const Slides&, const Images<double>&, double*);

}  // namespace spool::cpu::depthwise
