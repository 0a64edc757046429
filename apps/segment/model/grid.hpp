#pragma once

// Pixels on any number of axes. The last axis is x, the one before it y, and the one before that z.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <spool/ops/rearrange.hpp>
#include <spool/tensor.hpp>
#include <string>

namespace spool::segment {

inline std::int64_t volume_of(const Shape& size) {
  return std::accumulate(size.begin(), size.end(), std::int64_t{1}, std::multiplies());
}

inline std::int64_t rounded_up(std::int64_t n, std::int64_t unit) {
  return (n + unit - 1) / unit * unit;
}

inline Shape filled(std::size_t axes, std::int64_t value) {
  return std::vector<std::int64_t>(axes, value);
}

/// The sizes of [C, spatial...] without C.
inline Shape spatial_size(const Tensor& planes) {
  return std::vector<std::int64_t>(planes.shape().begin() + 1, planes.shape().end());
}

inline char axis_name(std::size_t axis, std::size_t axes) {
  return static_cast<char>('x' + (axes - 1 - axis));
}

/// "480x360", with x first.
inline std::string size_text(const Shape& size) {
  std::string text;
  for (std::size_t a = size.size(); a-- > 0;) text += std::to_string(size[a]) + (a > 0 ? "x" : "");
  return text;
}

/// The place of a point in row-major order, and the reverse.
inline std::int64_t offset_of(const Shape& point, const Shape& size) {
  std::int64_t offset = 0;
  for (std::size_t a = 0; a < size.size(); ++a) offset = (offset * size[a]) + point[a];
  return offset;
}
inline Shape point_at(std::int64_t offset, const Shape& size) {
  Shape point = size;
  for (std::size_t a = size.size(); a-- > 0; offset /= size[a]) point[a] = offset % size[a];
  return point;
}

struct Box {
  Shape start;
  Shape size;

  static Box whole(const Shape& size) { return {filled(size.size(), 0), size}; }

  /// The part that is also in `other`, which must have some.
  [[nodiscard]] Box within(const Box& other) const {
    Box both = *this;
    for (std::size_t a = 0; a < size.size(); ++a) {
      both.start[a] = std::max(start[a], other.start[a]);
      both.size[a] = std::min(start[a] + size[a], other.start[a] + other.size[a]) - both.start[a];
    }
    return both;
  }

  [[nodiscard]] Box grown(std::int64_t margin) const {
    Box wider = *this;
    for (std::int64_t& n : wider.start) n -= margin;
    for (std::int64_t& n : wider.size) n += 2 * margin;
    return wider;
  }

  /// The least box around this one whose corners are multiples of `units`.
  [[nodiscard]] Box aligned(const Shape& units) const {
    Box wider = *this;
    for (std::size_t a = 0; a < size.size(); ++a) {
      wider.start[a] -= ((start[a] % units[a]) + units[a]) % units[a];
      wider.size[a] = rounded_up(start[a] + size[a] - wider.start[a], units[a]);
    }
    return wider;
  }
  /// The place of a point among this box's own, in row-major order.
  [[nodiscard]] std::int64_t offset(Shape point) const {
    for (std::size_t a = 0; a < size.size(); ++a) point[a] -= start[a];
    return offset_of(point, size);
  }

  /// Calls `visit` with the first point of each line along x.
  template <class Visit>
  void for_each_line(const Visit& visit) const {
    for (std::int64_t at = 0, end = volume_of(size); at < end; at += size[-1]) {
      Shape point = point_at(at, size);
      for (std::size_t a = 0; a < size.size(); ++a) point[a] += start[a];
      visit(point);
    }
  }
};

/// Boxes of `sides` that cover a grid, in row-major order. Those at the far ends are cut short.
struct Tiling {
  Tiling(const Shape& size, const Shape& sides) : size(size), counts(size), sides(sides) {
    for (std::size_t a = 0; a < size.size(); ++a) counts[a] = (size[a] + sides[a] - 1) / sides[a];
  }
  [[nodiscard]] std::int64_t count() const { return volume_of(counts); }
  [[nodiscard]] Box operator[](std::int64_t index) const {
    Box box = {point_at(index, counts), sides};
    for (std::size_t a = 0; a < size.size(); ++a) box.start[a] *= sides[a];
    return box.within(Box::whole(size));
  }
  /// The place among the boxes of the one that has a point.
  [[nodiscard]] Shape place_of(Shape point) const {
    for (std::size_t a = 0; a < size.size(); ++a) point[a] /= sides[a];
    return point;
  }

  Shape size;
  Shape counts;
  Shape sides;
};

/// `box` cut across its longest axes, until no part has more than `most` pixels.
inline std::vector<Box> parts_of(const Box& box, std::int64_t most) {
  Shape counts = filled(box.size.size(), 1);
  Shape sides = box.size;
  while (volume_of(sides) > std::max<std::int64_t>(most, 1)) {
    const std::int64_t a = std::ranges::max_element(sides) - sides.begin();
    ++counts[a];
    sides[a] = (box.size[a] + counts[a] - 1) / counts[a];
  }
  const Tiling tiles(box.size, sides);
  std::vector<Box> parts(tiles.count());
  for (std::int64_t t = 0; t < tiles.count(); ++t) {
    parts[t] = tiles[t];
    for (std::size_t a = 0; a < sides.size(); ++a) parts[t].start[a] += box.start[a];
  }
  return parts;
}

/// What `make` gives for `box`, put together from parts of at most `most` pixels. The box's axes
/// are the dims from `first`.
template <class Make>
Tensor in_parts(const Box& box, std::int64_t most, std::int64_t first, const Make& make) {
  if (volume_of(box.size) <= std::max<std::int64_t>(most, 1)) return make(box);
  const std::int64_t axis = std::ranges::max_element(box.size) - box.size.begin();
  Box low = box;
  Box high = box;
  low.size[axis] /= 2;
  high.start[axis] += low.size[axis];
  high.size[axis] -= low.size[axis];
  return cat({in_parts(low, most, first, make), in_parts(high, most, first, make)}, first + axis);
}

/// The part `box` of a tensor whose last dims cover `outer`.
inline Tensor cut(Tensor t, const Box& box, const Box& outer) {
  const auto axes = static_cast<std::int64_t>(box.size.size());
  for (std::int64_t a = 0; a < axes; ++a) {
    const std::int64_t start = box.start[a] - outer.start[a];
    t = t.slice(a - axes, start, start + box.size[a]);
  }
  return t;
}

/// Copies a tensor of the size of `box` to its place in a grid of `size`.
template <class T>
void paste(const Tensor& part, const Box& box, std::span<T> grid, const Shape& size) {
  const Tensor host = part.contiguous().to(Device::cpu());
  const std::span<const T> from = host.data<T>();
  box.for_each_line([&](const Shape& point) {
    std::ranges::copy(from.subspan(box.offset(point), box.size[-1]),
                      grid.begin() + offset_of(point, size));
  });
}

}  // namespace spool::segment
