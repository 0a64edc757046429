#include "core/layout.hpp"

#include <algorithm>
#include <utility>

namespace spool::detail {
namespace {

std::int64_t rank_of(const Shape& shape) { return static_cast<std::int64_t>(shape.size()); }

}  // namespace

Dims row_major(std::size_t rank) {
  Dims order;
  for (std::size_t d = 0; d < rank; ++d) order.push_back(static_cast<std::int64_t>(d));
  return order;
}

Dims with_innermost(std::size_t rank, std::int64_t dim) {
  Dims order = without(row_major(rank), dim);
  order.push_back(dim);
  return order;
}

Dims memory_order(const Shape& shape, const Shape& strides) {
  const auto moves = [&](std::int64_t d) { return shape[d] > 1 && strides[d] != 0; };
  Dims order = row_major(strides.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    for (std::size_t j = i + 1; j < order.size() && moves(order[i]); ++j) {
      if (moves(order[j]) && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
    }
  }
  return order;
}

Shape strides_for(const Shape& shape, const Dims& order) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<std::int64_t>(shape[order[i]], 1);
  }
  return strides;
}

bool lies_in_order(const Shape& shape, const Shape& strides, const Dims& order) {
  std::int64_t expected = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    const std::int64_t size = shape[order[i]];
    if (size != 1 && strides[order[i]] != expected) return false;
    expected *= size;
  }
  return true;
}

bool lies_row_major(const Shape& shape, const Shape& strides) {
  std::int64_t expected = 1;
  for (std::size_t d = shape.size(); d-- > 0; expected *= shape[d]) {
    if (shape[d] != 1 && strides[d] != expected) return false;
  }
  return true;
}

std::optional<Shape> reshaped_strides(const Tensor& t, const Shape& shape) {
  if (t.numel() <= 1) return strides_for(shape, row_major(shape.size()));
  // From the innermost dim outwards, carve each new dim from a run of evenly spaced elements.
  Shape strides = shape;
  std::int64_t old = t.dim() - 1;
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (std::int64_t d = rank_of(shape) - 1; d >= 0; --d) {
    for (; run % shape[d] != 0; --old) {
      if (t.shape()[old] == 1) continue;
      if (run == 1) stride = t.strides()[old];
      if (t.strides()[old] != stride * run) return std::nullopt;
      run *= t.shape()[old];
    }
    strides[d] = stride;
    stride *= shape[d];
    run /= shape[d];
  }
  return strides;
}

Shape broadcast_strides(const Tensor& t, const Shape& shape) {
  Shape strides = shape;
  for (std::int64_t back = 1; back <= rank_of(shape); ++back) {
    const bool repeats = back > t.dim() || t.shape()[-back] != shape[-back];
    strides[-back] = repeats ? 0 : t.strides()[-back];
  }
  return strides;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (std::int64_t back = 1; back <= std::min(rank_of(a), rank_of(b)); ++back) {
    if (a[-back] != b[-back] && a[-back] != 1 && b[-back] != 1) return std::nullopt;
    result[-back] = a[-back] == 1 ? b[-back] : a[-back];
  }
  return result;
}

Lines lines_along(const Shape& shape, std::int64_t dim) {
  Lines lines;
  for (std::int64_t d = 0; d < rank_of(shape); ++d)
    (d < dim ? lines.outer : (d == dim ? lines.length : lines.inner)) *= shape[d];
  return lines;
}

Lines lines_along(const Shape& shape, std::int64_t dim, const Dims& order) {
  Shape in_memory;
  for (const std::int64_t d : order) in_memory.push_back(shape[d]);
  return lines_along(in_memory, std::ranges::find(order, dim) - order.begin());
}

Shape without(const Shape& shape, std::int64_t dim) {
  Shape result;
  for (std::int64_t d = 0; d < rank_of(shape); ++d) {
    if (d != dim) result.push_back(shape[d]);
  }
  return result;
}

Shape with_inserted(const Shape& shape, std::int64_t dim, std::int64_t value) {
  Shape result = shape;
  result.push_back(value);
  std::rotate(result.begin() + dim, result.end() - 1, result.end());
  return result;
}

Shape with_size(Shape shape, std::int64_t dim, std::int64_t size) {
  shape[dim] = size;
  return shape;
}

Shape only_along(std::int64_t rank, std::int64_t dim, std::int64_t size) {
  Shape shape;
  for (std::int64_t d = 0; d < rank; ++d) shape.push_back(1);
  return with_size(shape, dim, size);
}

Shape index_of(std::int64_t position, const Shape& shape) {
  Shape index = shape;
  for (std::size_t d = shape.size(); d-- > 0;) {
    index[d] = position % shape[d];
    position /= shape[d];
  }
  return index;
}

}  // namespace spool::detail
