#pragma once

#include "core/storage.hpp"

namespace spool::cpu {

/// A matrix with any strides.
template <class T>
struct Strided {
  T* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  [[nodiscard]] T& at(std::int64_t row, std::int64_t column) const {
    return data[(row * row_stride) + (column * column_stride)];
  }
  [[nodiscard]] Strided transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
};

/// Matrix number `index` of `t` [..., rows, columns].
template <class T>
Strided<T> matrix_at(const Tensor& t, std::int64_t index) {
  const Shape& shape = t.shape();
  const Shape& strides = t.strides();
  T* data = detail::address<T>(t);
  for (std::int64_t d = t.dim() - 3; d >= 0 && t.numel() > 0; --d) {
    data += (d == 0 ? index : index % shape[d]) * strides[d];
    if (d > 0) index /= shape[d];
  }
  return {data, shape[-2], shape[-1], strides[-2], strides[-1]};
}

}  // namespace spool::cpu
