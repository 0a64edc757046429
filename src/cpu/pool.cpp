// Max pooling on channels-last images, a packet of channels at a time. Taps are numbered row by row
// within the window. Every kernel loops over what it writes, so threads never share an element.

#include <cstring>
#include <limits>
#include <vector>

#include "cpu/image.hpp"
#include "cpu/packet.hpp"
#include "cpu/parallel.hpp"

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

  static Packet<T> load(const std::int32_t* from, auto count) {
    Stored stored{};
    std::memcpy(&stored, from, bytes(count));
    return __builtin_convertvector(stored, Packet<T>);
  }
  static void store(std::int32_t* to, Packet<T> taps, auto count) {
    const Stored stored = __builtin_convertvector(taps, Stored);
    std::memcpy(to, &stored, bytes(count));
  }
};

/// Along one axis, a position of the other image that is joined to this one through a tap.
struct Link {
  std::int64_t position;
  std::int64_t tap;  ///< This axis's part of the tap's number.
};

/// For each position of y (or of x, if `from_x`) along each axis, its links. Padding has none.
std::array<std::vector<std::vector<Link>>, 2> links_of(const Window& window, const Tensor& x,
                                                       const Tensor& y, bool from_x) {
  std::array<std::vector<std::vector<Link>>, 2> links;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    links[axis].resize((from_x ? x : y).shape()[2 + axis]);
    for (std::int64_t out = 0; out < y.shape()[2 + axis]; ++out) {
      for (std::int64_t k = 0; k < window.kernel[axis]; ++k) {
        const std::int64_t in =
            (out * window.stride[axis]) - window.padding[axis] + (k * window.dilation[axis]);
        if (in < 0 || in >= x.shape()[2 + axis]) continue;
        links[axis][from_x ? in : out].push_back(
            {from_x ? out : in, axis == 0 ? k * window.kernel[1] : k});
      }
    }
  }
  return links;
}

/// Calls `visit(image, y, x, channel, count)` for each packet of `out`.
template <class T, class Visit>
void for_each_output(const Images<T>& out, const Visit& visit) {
  parallel_for(out.count * out.height, grain_for(2 * out.width * out.channels),
               [&](std::int64_t begin, std::int64_t end) {
                 const Visit own = visit;  // A local copy, which no store can change.
                 for (std::int64_t row = begin; row < end; ++row) {
                   const std::int64_t image = row / out.height;
                   const std::int64_t y = row % out.height;
                   for (std::int64_t x = 0; x < out.width; ++x) {
                     for_each_packet<T>(out.channels, [&](std::int64_t c, auto count) {
                       own(image, y, x, c, count);
                     });
                   }
                 }
               });
}

/// Sums, for each element of `out`, the linked values of `in` whose window chose that link.
template <class T, bool ToX>
void move_chosen(const Window& window, const Tensor& source, const Tensor& taps,
                 const Tensor& target) {
  const Tensor values = as_images(source);
  const Images<T> in(values);
  const Images<T> out(target);
  const Images<std::int32_t> chosen(taps);
  const auto links =
      ToX ? links_of(window, target, source, true) : links_of(window, source, target, false);
  for_each_output(
      out, [=, &links](std::int64_t n, std::int64_t y, std::int64_t x, std::int64_t c, auto count) {
        Packet<T> sum{};
        for (const Link& down : links[0][y]) {
          for (const Link& across : links[1][x]) {
            const std::int32_t* choice =
                ToX ? chosen.pixel(n, down.position, across.position) : chosen.pixel(n, y, x);
            const Packet<T> value = load(in.pixel(n, down.position, across.position) + c, count);
            sum += TapNumbers<T>::load(choice + c, count) == static_cast<T>(down.tap + across.tap)
                       ? value
                       : Packet<T>{};
          }
        }
        store(out.pixel(n, y, x) + c, sum, count);
      });
}

}  // namespace

void CpuBackend::max_pool(const Window& window, const Tensor& x, const Tensor& y,
                          const Tensor& taps) {
  produce(y, [&]<class T>(T, const Tensor& target) {
    const Tensor values = as_images(x);
    const Images<T> in(values);
    const Images<T> out(target);
    auto* const chosen = address_or_null<std::int32_t>(taps);
    const auto links = links_of(window, x, y, false);
    for_each_output(out, [=, &links](std::int64_t n, std::int64_t row, std::int64_t column,
                                     std::int64_t c, auto count) {
      Packet<T> best = broadcast(-std::numeric_limits<T>::infinity());
      Packet<T> best_tap = broadcast(T{-1});
      for (const Link& down : links[0][row]) {
        for (const Link& across : links[1][column]) {
          const Packet<T> value = load(in.pixel(n, down.position, across.position) + c, count);
          const auto wins = (value > best) | (value != value) | (best_tap < T{0});
          best = wins ? value : best;
          best_tap = wins ? broadcast(static_cast<T>(down.tap + across.tap)) : best_tap;
        }
      }
      T* const place = out.pixel(n, row, column) + c;
      store(place, best, count);
      if (chosen != nullptr) TapNumbers<T>::store(chosen + (place - out.data), best_tap, count);
    });
  });
}

void CpuBackend::gather_taps(const Window& window, const Tensor& x, const Tensor& taps,
                             const Tensor& y) {
  produce(y, [&]<class T>(T, const Tensor& out) { move_chosen<T, false>(window, x, taps, out); });
}

void CpuBackend::scatter_taps(const Window& window, const Tensor& y, const Tensor& taps,
                              const Tensor& x) {
  produce(x, [&]<class T>(T, const Tensor& out) { move_chosen<T, true>(window, y, taps, out); });
}

}  // namespace spool::cpu
