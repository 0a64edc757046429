// Max pooling. Every kernel loops over what it writes, so the gradient needs no atomics.

#include <cmath>

#include "cuda/image.hpp"

namespace spool::cuda {
namespace {

/// The tap of a window that lies wholly in the padding.
constexpr std::int32_t no_tap = -1;

template <class T>
__global__ void find_largest(Slides window, Images x, Images y, Images taps) {
  for (const std::int64_t pack : items(y.packs)) {
    const Spot out = y.spot(pack);
    Pack<T> best = pack_of(static_cast<T>(-HUGE_VAL));
    Pack<std::int32_t> chosen = pack_of(std::int32_t{no_tap});
    for (std::int32_t tap = 0; tap < window.taps(); ++tap) {
      const Spot in = window.source(out, tap);
      if (!x.contains(in.y, in.x)) continue;
      const Pack<T> values = x.load<T>(in);
      for (int i = 0; i < pack_size; ++i) {
        if (!(values[i] > best[i] || values[i] != values[i] || chosen[i] == no_tap)) continue;
        best[i] = values[i];
        chosen[i] = tap;
      }
    }
    y.store(out, best);
    if (taps.array.present()) taps.store(out, chosen);
  }
}

template <class T>
__global__ void read_chosen(Slides window, Images x, Images taps, Images y) {
  for (const std::int64_t pack : items(y.packs)) {
    const Spot out = y.spot(pack);
    const Pack<std::int32_t> chosen = taps.load<std::int32_t>(out);
    Pack<T> values{};
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      if (i < out.count && chosen[i] != no_tap)
        values[i] = x.array.get<T>(x.offset(window.source(out, chosen[i])) + (i * x.strides[1]));
    }
    y.store(out, values);
  }
}

template <class T>
__global__ void sum_choosers(Slides window, Images y, Images taps, Images x) {
  for (const std::int64_t pack : items(x.packs)) {
    const Spot in = x.spot(pack);
    Pack<T> sums{};
    window.for_each_reader(in, y, [&](const Spot& out, std::int64_t tap) {
      const Pack<std::int32_t> chosen = taps.load<std::int32_t>(out);
      const Pack<T> values = y.load<T>(out);
      for (int i = 0; i < pack_size; ++i) sums[i] += chosen[i] == tap ? values[i] : 0;
    });
    x.store(in, sums);
  }
}

}  // namespace

template <>
void compute(const kernel::MaxPool& call) {
  const auto& [window, x, y, taps] = call;
  with_real(y.dtype(), [&]<class T>(T) {
    enqueue(y.device(), find_largest<T>, grid_for(Images(y).packs), Slides(window), Images(x),
            Images(y), taps.defined() ? Images(taps) : Images());
  });
}

template <>
void compute(const kernel::GatherTaps& call) {
  const auto& [window, x, taps, y] = call;
  with_real(y.dtype(), [&]<class T>(T) {
    enqueue(y.device(), read_chosen<T>, grid_for(Images(y).packs), Slides(window), Images(x),
            Images(taps), Images(y));
  });
}

template <>
void compute(const kernel::ScatterTaps& call) {
  const auto& [window, y, taps, x] = call;
  with_real(x.dtype(), [&]<class T>(T) {
    enqueue(x.device(), sum_choosers<T>, grid_for(Images(x).packs), Slides(window), Images(y),
            Images(taps), Images(x));
  });
}

}  // namespace spool::cuda
