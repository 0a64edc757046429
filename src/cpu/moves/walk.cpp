#include "cpu/moves/walk.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/layout.hpp"
#include "core/storage.hpp"
#include "cpu/moves/patch.hpp"

namespace spool::cpu {
namespace {

std::int64_t bytes_of(std::int64_t count, DType dtype) {
  return count * static_cast<std::int64_t>(element_size(dtype));
}

}  // namespace

Walk::Walk(const Tensor& tensor, const Shape& shape, const Dims& order)
    : data_(detail::address(tensor)), dtype_(tensor.dtype()) {
  const Shape strides = detail::broadcast_strides(tensor, shape);
  for (std::size_t i = order.size(); i-- > 0;) {
    const std::int64_t size = shape[order[i]];
    const std::int64_t stride = strides[order[i]];
    if (size == 1) continue;
    if (rank_ > 0 && stride == strides_[rank_ - 1] * sizes_[rank_ - 1]) {
      sizes_[rank_ - 1] *= size;
    } else {
      sizes_[rank_] = size;
      strides_[rank_++] = stride;
    }
  }
  if (rank_ == 0) {
    sizes_[0] = strides_[0] = 1;
    rank_ = 1;
  }
}

std::byte* Walk::address_of(std::int64_t position) const {
  std::int64_t offset = 0;
  for (int d = 0; d + 1 < rank_; ++d) {
    offset += position % sizes_[d] * strides_[d];
    position /= sizes_[d];
  }
  return data_ + bytes_of(offset + (position * strides_[rank_ - 1]), dtype_);
}

/// Cuts a range into patches of the two innermost dims, and calls `visit(patch, done, rows,
/// columns)`.
template <class Visit>
void Walk::for_each_patch(std::int64_t begin, std::int64_t count, const Visit& visit) const {
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t at = begin + done;
    const std::int64_t columns =
        std::min(count - done, sizes_[0] - (rank_ == 1 ? at : at % sizes_[0]));
    const bool whole_rows = rank_ > 1 && columns == sizes_[0];
    const std::int64_t rows =
        whole_rows ? std::min((count - done) / columns, sizes_[1] - (at / columns % sizes_[1])) : 1;
    visit(Patch{address_of(at), strides_[1], strides_[0]}, done, rows, columns);
    done += rows * columns;
  }
}

void Walk::read(std::int64_t begin, std::int64_t count, DType dtype, void* to) const {
  const auto convert = patch_copy(dtype_, dtype);
  for_each_patch(begin, count,
                 [&](Patch patch, std::int64_t done, std::int64_t rows, std::int64_t columns) {
                   convert(patch, {static_cast<std::byte*>(to) + bytes_of(done, dtype), columns, 1},
                           rows, columns);
                 });
}

void Walk::write(std::int64_t begin, std::int64_t count, DType dtype, const void* from) const {
  const auto convert = patch_copy(dtype, dtype_);
  for_each_patch(
      begin, count, [&](Patch patch, std::int64_t done, std::int64_t rows, std::int64_t columns) {
        convert({static_cast<const std::byte*>(from) + bytes_of(done, dtype), columns, 1}, patch,
                rows, columns);
      });
}

void* Walk::in_place(std::int64_t begin, std::int64_t count, DType dtype) const {
  if (dtype != dtype_ || strides_[0] != 1) return nullptr;
  return rank_ == 1 || (begin % sizes_[0]) + count <= sizes_[0] ? address_of(begin) : nullptr;
}

void convert_one(DType from_dtype, const void* from, DType to_dtype, void* to) {
  patch_copy(from_dtype, to_dtype)({from, 1, 1}, {to, 1, 1}, 1, 1);
}

void store_scalar(Scalar value, DType dtype, void* to) {
  if (value.dtype() == DType::float64) {
    const auto real = value.to<double>();
    convert_one(DType::float64, &real, dtype, to);
  } else {
    const auto integer = value.to<std::int64_t>();
    convert_one(DType::int64, &integer, dtype, to);
  }
}

}  // namespace spool::cpu
