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
  for (std::size_t i = order.size(); i-- > 0;) nest_.add(shape[order[i]], {strides[order[i]]});
}

/// Cuts a range into patches of the two innermost dims, and calls `visit(patch, done, rows,
/// columns)`.
template <class Visit>
void Walk::for_each_patch(std::int64_t begin, std::int64_t count, const Visit& visit) const {
  std::int64_t done = 0;
  nest_.for_each_patch(
      begin, begin + count, count,
      [&](const Nest<1>::Offsets& at, std::int64_t rows, std::int64_t columns) {
        visit(Patch{data_ + bytes_of(at[0], dtype_), nest_[1].strides[0], nest_[0].strides[0]},
              done, rows, columns);
        done += rows * columns;
      });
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
  const auto& [size, strides] = nest_[0];
  if (dtype != dtype_ || (strides[0] != 1 && size > 1)) return nullptr;
  if (nest_.depth() > 1 && (begin % size) + count > size) return nullptr;
  return data_ + bytes_of(nest_.start(0, begin)[0], dtype_);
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
