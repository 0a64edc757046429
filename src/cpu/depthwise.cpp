#include "cpu/depthwise.hpp"

#include <algorithm>
#include <array>

#include "cpu/memory.hpp"
#include "cpu/packet.hpp"
#include "cpu/parallel.hpp"

namespace spool::cpu::depthwise {
namespace {

constexpr std::int64_t pixels_per_block = 64;
/// Independent sums, so that each multiply-add need not wait for the last.
constexpr int pixels_at_once = 4;

using PixelOffsets = std::array<std::int64_t, pixels_per_block>;

/// The offsets of a block of pixels. Past `count`, the last is repeated.
PixelOffsets offsets_of(const Axis& pixels, std::int64_t first, std::int64_t count) {
  PixelOffsets offsets;
  pixels.offsets(first, count, offsets.data());
  std::fill(offsets.begin() + count, offsets.end(), offsets[count - 1]);
  return offsets;
}

struct TapOffsets : Scratch<std::int64_t> {
  explicit TapOffsets(const Axis& taps) : Scratch(taps.size()) {
    taps.offsets(0, taps.size(), data());
  }
};

}  // namespace

template <class T>
void convolve(const Matrix<T>& in, const T* filters, const Axis& filter_taps, const T* bias,
              std::int64_t channels, T* out, const Axis& out_pixels) {
  const std::int64_t taps = filter_taps.size();
  const TapOffsets in_tap(in.columns);
  const TapOffsets filter_tap(filter_taps);
  parallel_for(out_pixels.size(), grain_for(taps * channels / 4),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t first = begin; first < end; first += pixels_per_block) {
                   const std::int64_t pixels = std::min(pixels_per_block, end - first);
                   const PixelOffsets from = offsets_of(in.rows, first, pixels);
                   const PixelOffsets to = offsets_of(out_pixels, first, pixels);
                   for (std::int64_t p = 0; p < pixels; p += pixels_at_once) {
                     for_each_packet<T>(channels, [&](std::int64_t c, auto count) {
                       std::array<Packet<T>, pixels_at_once> sums;
                       sums.fill(bias != nullptr ? load(bias + c, count) : Packet<T>{});
                       for (std::int64_t tap = 0; tap < taps; ++tap) {
                         const Packet<T> weight = load(filters + filter_tap[tap] + c, count);
                         const T* source = in.data + in_tap[tap] + c;
                         for (int i = 0; i < pixels_at_once; ++i)
                           sums[i] += weight * load(source + from[p + i], count);
                       }
                       for (int i = 0; i < pixels_at_once; ++i)
                         store(out + to[p + i] + c, sums[i], count);
                     });
                   }
                 }
               });
}

template <class T>
void filter_gradient(const Matrix<T>& in, const T* y, const Axis& y_pixels, std::int64_t channels,
                     T* filters) {
  const std::int64_t taps = in.columns.size();
  const std::int64_t total = y_pixels.size();
  const TapOffsets in_tap(in.columns);
  std::fill_n(filters, taps * channels, T{0});
  // Threads take channels, so that they share no sums.
  parallel_for(ceil_div(channels, lanes<T>), grain_for(total * taps),
               [&](std::int64_t begin, std::int64_t end) {
                 const std::int64_t start = begin * lanes<T>;
                 for (std::int64_t first = 0; first < total; first += pixels_per_block) {
                   const std::int64_t pixels = std::min(pixels_per_block, total - first);
                   const PixelOffsets from = offsets_of(in.rows, first, pixels);
                   const PixelOffsets at = offsets_of(y_pixels, first, pixels);
                   for_each_packet<T>(
                       std::min(end * lanes<T>, channels) - start,
                       [&](std::int64_t offset, auto count) {
                         const std::int64_t c = start + offset;
                         for (std::int64_t tap = 0; tap < taps; ++tap) {
                           const T* source = in.data + in_tap[tap] + c;
                           const auto term = [&](std::int64_t p) {
                             return load(source + from[p], count) * load(y + at[p] + c, count);
                           };
                           std::array<Packet<T>, pixels_at_once> sums{};
                           std::int64_t p = 0;
                           for (; p + pixels_at_once <= pixels; p += pixels_at_once) {
                             for (int i = 0; i < pixels_at_once; ++i) sums[i] += term(p + i);
                           }
                           for (; p < pixels; ++p) sums[0] += term(p);
                           for (int i = 1; i < pixels_at_once; ++i) sums[0] += sums[i];
                           T* const to = filters + (tap * channels) + c;
                           store(to, load(to, count) + sums[0], count);
                         }
                       });
                 }
               });
}

template void convolve(const Matrix<float>&, const float*, const Axis&, const float*, std::int64_t,
                       float*, const Axis&);
template void convolve(const Matrix<double>&, const double*, const Axis&, const double*,
                       std::int64_t, double*, const Axis&);
template void filter_gradient(const Matrix<float>&, const float*, const Axis&, std::int64_t,
                              float*);
template void filter_gradient(const Matrix<double>&, const double*, const Axis&, std::int64_t,
                              double*);

}  // namespace spool::cpu::depthwise
