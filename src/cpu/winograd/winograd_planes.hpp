// Matrices in Winograd's transformed domain, and their products.
//
// These sums are as short as 16 terms, so finding an element must cost nothing. A matrix is cut
// into slabs of 16 columns, which makes the distance from row to row a constant.

#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cpu/products/prefetch.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/winograd/winograd_transforms.hpp"

namespace spool::cpu::winograd {

constexpr std::int64_t slab_width = 16;

/// 36 matrices, one for each position of a transformed tile.
template <class T>
struct Planes {
  /// In the first plane.
  [[nodiscard]] T* at(std::int64_t row, std::int64_t column) const {
    return data + (column / slab_width * slab_stride) + (row * slab_width) + (column % slab_width);
  }
  [[nodiscard]] Planes from_row(std::int64_t row) const {
    return {at(row, 0), slab_stride, plane_stride};
  }
  /// For a product, whose columns must start a slab or end in the one where they start.
  [[nodiscard]] Planes from_column(std::int64_t column) const {
    return {at(0, column), slab_stride, plane_stride};
  }

  T* data;
  std::int64_t slab_stride;
  std::int64_t plane_stride;
};

/// Room for `sets` sets of planes. These are an odd number of rows apart, where a power of two
/// would have them compete for the same sets of the cache.
template <class T>
class PlaneBuffer {
 public:
  PlaneBuffer(std::int64_t rows, std::int64_t columns, std::int64_t sets = 1)
      : slab_stride_(rows * slab_width),
        plane_stride_(((rows * ceil_div(columns, slab_width)) | 1) * slab_width),
        memory_(sets * planes * plane_stride_) {}

  [[nodiscard]] Planes<T> get(std::int64_t set = 0) const {
    return {memory_.data() + (set * planes * plane_stride_), slab_stride_, plane_stride_};
  }

 private:
  std::int64_t slab_stride_;
  std::int64_t plane_stride_;
  Scratch<T> memory_;
};

/// The most rows and columns of a product.
constexpr std::int64_t most_rows = 128;
template <class T>
inline constexpr std::int64_t most_columns = (registers == 32 ? 4 : 2) * lanes<T>;

/// `c (+)= a * b` in each plane. Whole packets of columns are read and written.
template <class T>
struct PlaneProducts {
  Planes<T> a;
  Planes<T> b;
  Planes<T> c;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t width;
  bool transposes_a = false;
  bool accumulate = false;
  /// An operand that may have left the cache. Each product fetches the next one's plane of it.
  const Planes<T>* streamed = nullptr;
  /// To it is added one more product for each of these offsets of `a` and `b`.
  std::span<const std::array<std::int64_t, 2>> more = {};
  /// Added to the address of each later slab of `b`, if they are not evenly spaced.
  std::array<std::int64_t, 4> b_shifts = {};
};

template <class T>
void multiply(const PlaneProducts<T>& products, PrefetchQueue& prefetch);

}  // namespace spool::cpu::winograd
