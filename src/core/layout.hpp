#pragma once

// Arithmetic on shapes and strides. An "order" lists dims from the outermost in memory to the
// innermost: row-major is {0, 1, 2, 3}, and channels-last is {0, 2, 3, 1}.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "spool/tensor.hpp"

namespace spool::detail {

Dims row_major(std::size_t rank);
/// Row-major, but with `dim` innermost.
Dims with_innermost(std::size_t rank, std::int64_t dim);
inline Dims channels_last(std::size_t rank) { return with_innermost(rank, 1); }

/// The order in which the dims of a tensor lie. Dims of size 1 and expanded dims keep their places.
Dims memory_order(const Shape& shape, const Shape& strides);
inline Dims memory_order(const Tensor& t) { return memory_order(t.shape(), t.strides()); }
/// The strides that lay `shape` out in `order` with no gaps.
Shape strides_for(const Shape& shape, const Dims& order);
/// Whether a tensor lies in `order` with no gaps or repeats.
bool lies_in_order(const Shape& shape, const Shape& strides, const Dims& order);
bool lies_row_major(const Shape& shape, const Shape& strides);
inline bool has_order(const Tensor& t, const Dims& order) {
  return t.numel() == 0 || lies_in_order(t.shape(), t.strides(), order);
}

/// Strides that show the elements of `t` as `shape` without a copy, if there are any.
std::optional<Shape> reshaped_strides(const Tensor& t, const Shape& shape);
/// The strides of `t` broadcast to `shape`: 0 where it repeats.
Shape broadcast_strides(const Tensor& t, const Shape& shape);
/// The shape that both broadcast to, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// A row-major tensor as [outer, length, inner], where `length` is one of its dims.
struct Lines {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};
Lines lines_along(const Shape& shape, std::int64_t dim);
/// The same for a tensor whose dims lie in `order`.
Lines lines_along(const Shape& shape, std::int64_t dim, const Dims& order);

Shape without(const Shape& shape, std::int64_t dim);
Shape with_inserted(const Shape& shape, std::int64_t dim, std::int64_t value);
Shape with_size(Shape shape, std::int64_t dim, std::int64_t size);
/// `rank` sizes of 1, but for `size` at `dim`: a vector that broadcasts along that dim.
Shape only_along(std::int64_t rank, std::int64_t dim, std::int64_t size);
/// The index of the element that is number `position` in row-major order.
Shape index_of(std::int64_t position, const Shape& shape);

}  // namespace spool::detail
