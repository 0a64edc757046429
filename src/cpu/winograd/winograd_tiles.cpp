#include "cpu/winograd/winograd_tiles.hpp"

#include <algorithm>

namespace spool::cpu::winograd {
namespace {

/// A tile's first pixel along one axis.
struct Corner {
  Corner(const Tiled& axis, std::int64_t tile)
      : phase(tile % axis.step), at(((tile - phase) * output_size) + phase) {}

  /// Returns whether it went back to the start.
  bool advance(const Tiled& axis) {
    ++at;
    if (++phase == axis.step) {
      phase = 0;
      at += (output_size - 1) * axis.step;
    }
    if (at < axis.size) return false;
    phase = at = 0;
    return true;
  }

  std::int64_t phase;
  std::int64_t at;
};

/// Steps through tiles without dividing.
struct Cursor {
  Cursor(const Tiling& tiling, std::int64_t tile)
      : image(tile / tiling.across.count / tiling.down.count),
        y(tiling.down, tile / tiling.across.count % tiling.down.count),
        x(tiling.across, tile % tiling.across.count) {}

  void advance(const Tiling& tiling) {
    if (x.advance(tiling.across) && y.advance(tiling.down)) ++image;
  }

  std::int64_t image;
  Corner y;
  Corner x;
};

/// Where a square of pixels lies in a batch of images.
struct Patch {
  template <class T>
  Patch(const Images<T>& images, const Tiling& tiling, const Cursor& tile, Pair padding, int size)
      : row_stride(tiling.down.step * images.row_stride),
        column_stride(tiling.across.step * images.pixel_stride) {
    const std::int64_t top = tile.y.at - padding[0];
    const std::int64_t left = tile.x.at - padding[1];
    first = (tile.image * images.image_stride) + (top * images.row_stride) +
            (left * images.pixel_stride);
    rows = inside(top, tiling.down.step, size, images.height);
    columns = inside(left, tiling.across.step, size, images.width);
    is_whole = (rows & columns) == (1U << size) - 1;
  }

  static unsigned inside(std::int64_t start, std::int64_t step, int count, std::int64_t size) {
    if (start >= 0 && start + ((count - 1) * step) < size) return (1U << count) - 1;
    unsigned bits = 0;
    for (int i = 0; i < count; ++i, start += step) bits |= start >= 0 && start < size ? 1U << i : 0;
    return bits;
  }

  [[nodiscard]] bool has(int i, int j) const {
    return ((rows >> i) & 1) != 0 && ((columns >> j) & 1) != 0;
  }
  [[nodiscard]] std::int64_t offset(int i, int j) const {
    return first + (i * row_stride) + (j * column_stride);
  }

  std::int64_t first;
  std::int64_t row_stride;
  std::int64_t column_stride;
  unsigned rows;  ///< A bit for each that is inside the image, like the next.
  unsigned columns;
  bool is_whole;
};

/// Watches a few elements of a transformed square, which between them depend on all of the
/// original. Of an input those are the corners. Otherwise it is the one for the point `q`.
template <class T, template <class> class Transform>
class Watch {
 public:
  [[gnu::always_inline]] void see(int i, int j, Packet<T> value) {
    constexpr bool is_input = Transform<T>::from == input_size;
    const auto is_watched = [](int at) { return is_input ? at % (input_size - 1) == 0 : at == 3; };
    if (is_watched(i) && is_watched(j)) squares_ += value * value;
  }

  [[nodiscard]] bool is_alarmed() const {
    constexpr T limit = largest_ordinary * largest_ordinary / 16;
    return Eigen::internal::predux_any(Eigen::internal::pcmp_lt_or_nan(broadcast(limit), squares_));
  }

 private:
  Packet<T> squares_{};
};

template <template <class> class Transform, class T>
[[gnu::always_inline]] inline bool write_planes(const auto& read, T* to,
                                                std::int64_t plane_stride) {
  Watch<T, Transform> watch;
  transform_square<T, Transform>(read, [&](int i, int j, Packet<T> value) {
    watch.see(i, j, value);
    prepare_to_write(to, slab_width * sizeof(T));  // The next row.
    store(to, value);
    to += plane_stride;
  });
  return watch.is_alarmed();
}

// Each of the next four takes one packet of channels. Inlined into a loop, a transform would have
// the compiler keep all 72 addresses on the stack. With `Full` as its count, a patch must be whole.

template <template <class> class Transform, class S, class T>
[[gnu::noinline]] bool into_planes(const S* from, std::int64_t row_stride,
                                   std::int64_t column_stride, T* to, std::int64_t plane_stride) {
  return write_planes<Transform>(
      [&](int i, int j) { return load(from + (i * row_stride) + (j * column_stride)); }, to,
      plane_stride);
}

/// For a patch that is partly outside the image, or short of channels.
template <template <class> class Transform, class S, class T>
[[gnu::noinline]] bool edge_into_planes(const S* data, const Patch& where, std::int64_t count,
                                        T* to, std::int64_t plane_stride) {
  const auto read = [data, count, patch = where](int i, int j) {
    return patch.has(i, j) ? load(data + patch.offset(i, j), count) : Packet<T>{};
  };
  return write_planes<Transform>(read, to, plane_stride);
}

template <class T, class S, class Count>
[[gnu::noinline]] void out_of_planes(const T* from, std::int64_t plane_stride, Packet<T> shift,
                                     S* data, const Patch& where, Count count) {
  const Patch patch = where;
  transform_square<T, OutputTransform>(
      [&](int i, int j) { return load(from + (((i * input_size) + j) * plane_stride)); },
      [&](int i, int j, Packet<T> value) {
        if (std::is_same_v<Count, Full> || patch.has(i, j))
          store(data + patch.offset(i, j), value + shift, count);
      });
}

template <class T, class Count>
[[gnu::noinline]] void filter_out_of_planes(const T* from, std::int64_t plane_stride,
                                            bool accumulate, T* to, std::int64_t row_stride,
                                            std::int64_t column_stride, Count count) {
  transform_square<T, FilterGradientTransform>(
      [&](int i, int j) { return load(from + (((i * input_size) + j) * plane_stride)); },
      [&](int i, int j, Packet<T> value) {
        T* const tap = to + (i * row_stride) + (j * column_stride);
        store(tap, accumulate ? value + load(tap, count) : value, count);
      });
}

/// Calls `visit(tile, channel, data, patch, count)` for each packet of each tile, where the patch
/// has `size` pixels each way and starts at the tile's corner minus `padding`.
template <class T, class Visit>
void for_each_patch(const JoinedImages<T>& images, const Tiling& tiling, Span tiles, Span channels,
                    Pair padding, int size, const Visit& visit) {
  images.for_each_part(channels, [&](const auto& part, Span own, std::int64_t before) {
    Cursor at(tiling, tiles.begin);
    for (std::int64_t tile = 0; tile < tiles.count; ++tile, at.advance(tiling)) {
      const Patch patch(part, tiling, at, padding, size);
      for (std::int64_t c = 0; c < own.count; c += lanes<T>) {
        const std::int64_t count = std::min(lanes<T>, own.count - c);
        auto* const data = part.data + own.begin + c;
        patch.is_whole&& count == lanes<T> ? visit(tile, before + c, data, patch, Full())
                                           : visit(tile, before + c, data, patch, count);
      }
    }
  });
}

template <class T>
void plan_part(PrefetchQueue& prefetch, const Images<T>& images, const Tiling& tiling, Span tiles,
               Span channels, std::int64_t lower) {
  const std::int64_t end =
      std::min(tiles.begin + tiles.count, images.count * tiling.down.count * tiling.across.count);
  for (std::int64_t tile = tiles.begin; tile < end;) {
    const Cursor at(tiling, tile);
    const std::int64_t count =
        std::min(end - tile, tiling.across.count - (tile % tiling.across.count));
    const std::int64_t pixels = std::min(count * output_size, images.width - at.x.at);
    for (std::int64_t i = 0; i < output_size; ++i) {
      const std::int64_t y = at.y.at + lower + (i * tiling.down.step);
      prefetch.add(images.data,
                   (at.image * images.image_stride) + (y * images.row_stride) +
                       (at.x.at * images.pixel_stride) + channels.begin,
                   at.y.at + (i * tiling.down.step) < images.height ? pixels : 0,
                   images.pixel_stride, channels.count);
    }
    tile += count;
  }
}

template <class T, template <class> class Transform>
bool transform_pixels(const JoinedImages<T>& images, Pair padding, const Tiling& tiling, Span tiles,
                      Span channels, Planes<T> to) {
  bool alarm = false;
  for_each_patch(
      images, tiling, tiles, channels, padding, Transform<T>::from,
      [&](std::int64_t tile, std::int64_t c, auto* data, const Patch& patch, auto count) {
        if constexpr (std::is_same_v<decltype(count), Full>) {
          alarm |= into_planes<Transform>(data + patch.first, patch.row_stride, patch.column_stride,
                                          to.at(tile, c), to.plane_stride);
        } else {
          alarm |= edge_into_planes<Transform>(data, patch, count, to.at(tile, c), to.plane_stride);
        }
      });
  return alarm;
}

/// One tap of the filters, for up to a packet of input channels and a packet of output channels:
/// a packet across the outputs for each input.
template <class T>
[[gnu::flatten]] void load_tap(const T* first, const Filters<T>& filters, std::int64_t ins,
                               std::int64_t outs, Square<T>& square) {
  if (filters.out_stride == 1) {
    for (std::int64_t in = 0; in < ins; ++in)
      square.packet[in] = load(first + (in * filters.in_stride), outs);
  } else if (filters.in_stride == 1) {
    Square<T> turned;
    for (int out = 0; out < lanes<T>; ++out)
      turned.packet[out] = out < outs ? load(first + (out * filters.out_stride), ins) : Packet<T>{};
    Eigen::internal::ptranspose(turned);
    square = turned;
  } else {
    for (std::int64_t in = 0; in < ins; ++in) {
      square.packet[in] = Packet<T>{};
      for (std::int64_t out = 0; out < outs; ++out)
        square.packet[in][out] = first[(in * filters.in_stride) + (out * filters.out_stride)];
    }
  }
}

}  // namespace

template <class T>
bool Tiles<T>::transform_input(const JoinedImages<T>& x, Pair padding, const Tiling& tiling,
                               Span tiles, Span channels, Planes<T> to) {
  return transform_pixels<T, InputTransform>(x, padding, tiling, tiles, channels, to);
}

template <class T>
bool Tiles<T>::transform_output_gradient(const JoinedImages<T>& y, const Tiling& tiling, Span tiles,
                                         Span channels, Planes<T> to) {
  return transform_pixels<T, OutputGradientTransform>(y, {0, 0}, tiling, tiles, channels, to);
}

template <class T>
bool Tiles<T>::transform_filters(Filters<T> filters, Span in, Span out, Planes<T> to) {
  bool alarm = false;
  if (filters.out_stride == 1 && out.count % lanes<T> == 0) {
    for (std::int64_t c = 0; c < in.count; ++c) {
      for (std::int64_t k = 0; k < out.count; k += lanes<T>) {
        alarm |= into_planes<FilterTransform>(filters.at(in.begin + c, out.begin + k, 0, 0),
                                              filters.row_stride, filters.column_stride,
                                              to.at(c, k), to.plane_stride);
      }
    }
    return alarm;
  }
  std::array<Square<T>, 9> taps;
  constexpr std::int64_t tap_stride = sizeof(Square<T>) / sizeof(T);
  for (std::int64_t c = 0; c < in.count; c += lanes<T>) {
    const std::int64_t ins = std::min(lanes<T>, in.count - c);
    for (std::int64_t k = 0; k < out.count; k += lanes<T>) {
      for (int tap = 0; tap < 9; ++tap) {
        load_tap(filters.at(in.begin + c, out.begin + k, tap / 3, tap % 3), filters, ins,
                 std::min(lanes<T>, out.count - k), taps[tap]);
      }
      for (std::int64_t lane = 0; lane < ins; ++lane) {
        alarm |= into_planes<FilterTransform>(reinterpret_cast<T*>(taps.data()) + (lane * lanes<T>),
                                              3 * tap_stride, tap_stride, to.at(c + lane, k),
                                              to.plane_stride);
      }
    }
  }
  return alarm;
}

template <class T>
void Tiles<T>::restore_output(Planes<T> from, const Tiling& tiling, Span tiles, Span channels,
                              const T* bias, const JoinedImages<T>& y) {
  for_each_patch(
      y, tiling, tiles, channels, {0, 0}, output_size,
      [&](std::int64_t tile, std::int64_t c, auto* data, const Patch& patch, auto count) {
        const std::int64_t channel = channels.begin + c;
        out_of_planes(from.at(tile, c), from.plane_stride,
                      bias != nullptr ? load(bias + channel, count) : Packet<T>{}, data, patch,
                      count);
      });
}

template <class T>
void Tiles<T>::restore_filter_gradient(Planes<T> from, Span in, Span out, bool accumulate,
                                       Filters<T> filters) {
  for (std::int64_t c = 0; c < in.count; ++c) {
    for_each_packet<T>(out.count, [&](std::int64_t k, auto count) {
      filter_out_of_planes(from.at(c, k), from.plane_stride, accumulate,
                           filters.at(in.begin + c, out.begin + k, 0, 0), filters.row_stride,
                           filters.column_stride, count);
    });
  }
}

template <class T>
void Tiles<T>::plan_pixels(PrefetchQueue& prefetch, const JoinedImages<T>& images,
                           const Tiling& tiling, Span tiles, Span channels, std::int64_t lower) {
  images.for_each_part(channels, [&](const auto& part, Span own, std::int64_t) {
    plan_part(prefetch, part, tiling, tiles, own, lower);
  });
}

template <class T>
void Tiles<T>::plan_filters(PrefetchQueue& prefetch, const Filters<T>& filters, Span in, Span out) {
  const bool by_inputs = filters.out_stride == 1;
  for (int tap = 0; tap < 9 && in.count > 0 && out.count > 0; ++tap) {
    prefetch.add(
        filters.at(in.begin, out.begin, tap / 3, tap % 3), 0, by_inputs ? in.count : out.count,
        by_inputs ? filters.in_stride : filters.out_stride, by_inputs ? out.count : in.count);
  }
}

template struct Tiles<float>;
template struct Tiles<double>;

}  // namespace spool::cpu::winograd
