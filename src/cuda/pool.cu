// Max pooling. Every kernel loops over what it writes, so the gradient needs no atomics.

#include <cmath>

#include "cuda/image.hpp"

namespace spool::cuda {
namespace {

/// The tap of a window that lies wholly in the padding.
constexpr std::int32_t no_tap = -1;

template <class Access>
using Taps = Pack<std::int32_t, Access::width>;

template <class Access>
__global__ void find_largest(Slides window, Images x, Images y, std::int32_t* taps) {
  struct Tap {
    typename Access::Loaded pack;
    bool is_inside;
  };
  for (const std::int64_t at : items(y.count / Access::width).times(Access::width)) {
    const Spot out = y.spot(at);
    auto best = Access::Values::of(-HUGE_VALF);
    auto chosen = Taps<Access>::of(std::int32_t{no_tap});
    const auto load = [&](std::int64_t tap) {
      const Spot in = window.source(out, tap);
      return x.contains(in) ? Tap{Access::load(x.array, x.offset(in)), true} : Tap{};
    };
    in_flight({0, window.taps(), 1}, load, [&](std::int64_t tap, const Tap& loaded) {
      if (!loaded.is_inside) return;
      const auto values = loaded.pack.values();
      for (int i = 0; i < Access::width; ++i) {
        if (!(values[i] > best[i] || values[i] != values[i] || chosen[i] == no_tap)) continue;
        best[i] = values[i];
        chosen[i] = static_cast<std::int32_t>(tap);
      }
    });
    Access::store(y.array, at, best);
    if (taps != nullptr) *reinterpret_cast<Taps<Access>*>(taps + at) = chosen;
  }
}

template <class T>
__global__ void read_chosen(Slides window, Images x, Images taps, Array y) {
  for (const std::int64_t at : items(taps.count)) {
    const Spot out = taps.spot(at);
    const auto chosen = taps.array.get<std::int32_t>(taps.offset(out));
    y.set(at, chosen != no_tap ? x.array.get<T>(x.offset(window.source(out, chosen))) : 0);
  }
}

template <class Access>
__global__ void sum_choosers(Slides window, Images y, Images taps, Images x) {
  for (const std::int64_t at : items(x.count / Access::width).times(Access::width)) {
    typename Access::Values sums = {};
    window.for_each_reader(x.spot(at), y, [&](const Spot& out, std::int64_t tap) {
      const auto chosen = *reinterpret_cast<const Taps<Access>*>(
          static_cast<const std::int32_t*>(taps.array.data) + taps.offset(out));
      const auto values = Access::load(y.array, y.offset(out)).values();
      for (int i = 0; i < Access::width; ++i) sums[i] += chosen[i] == tap ? values[i] : 0;
    });
    Access::store(x.array, at, sums);
  }
}

}  // namespace

template <>
void compute(const kernel::MaxPool& call) {
  const auto& [window, x, y, taps] = call;
  with_access(Images(x).run(), arrays_of(x, y), [&]<class Access>(Access) {
    enqueue(y.device(), find_largest<Access>, grid_for(y.numel() / Access::width), Slides(window),
            Images(x), Images(y), static_cast<std::int32_t*>(Array(taps).data));
  });
}

template <>
void compute(const kernel::GatherTaps& call) {
  const auto& [window, x, taps, y] = call;
  with_real(y.dtype(), [&]<class T>(T) {
    enqueue(y.device(), read_chosen<T>, grid_for(y.numel()), Slides(window), Images(x),
            Images(taps), Array(y));
  });
}

template <>
void compute(const kernel::ScatterTaps& call) {
  const auto& [window, y, taps, x] = call;
  const std::int64_t run = is_aligned(address(taps)) ? Images(taps).run() : 1;
  with_access(std::gcd(run, Images(y).run()), arrays_of(y, x), [&]<class Access>(Access) {
    enqueue(x.device(), sum_choosers<Access>, grid_for(x.numel() / Access::width), Slides(window),
            Images(y), Images(taps), Images(x));
  });
}

}  // namespace spool::cuda
