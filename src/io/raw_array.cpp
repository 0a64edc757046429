#include "io/raw_array.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "io/stored_type.hpp"

namespace spool::detail {

RawType raw_type_of(DType dtype) {
  return {stored_type_of(dtype).kind, element_size(dtype), std::endian::native == std::endian::big};
}

Tensor values_of(const Tensor& raw, RawType type, const Shape& shape) {
  if (type.bytes > 1 && type.is_big_endian != (std::endian::native == std::endian::big)) {
    std::byte* const end = address(raw) + (checked_numel(shape) * type.bytes);
    for (std::byte* at = address(raw); at != end; at += type.bytes)
      std::reverse(at, at + type.bytes);
  }
  return find_stored_type(type.kind, type.bytes)->values(raw, shape);
}

Tensor read_array(Stream& stream, RawType type, const std::vector<std::uint64_t>& sizes) {
  const StoredType* const known = find_stored_type(type.kind, type.bytes);
  if (known == nullptr)
    stream.decline(
        fmt::format("holds numbers of a type that Spool lacks ({}{})", type.kind, type.bytes));
  if (sizes.size() > Shape::max_rank)
    stream.decline(
        fmt::format("has {} dims, but a tensor has at most {}", sizes.size(), Shape::max_rank));
  double extent = 1;  // The count of elements, if no size is 0.
  for (const std::uint64_t size : sizes)
    extent *= static_cast<double>(std::max<std::uint64_t>(size, 1));
  if (std::ranges::count(sizes, 0) == 0)
    stream.require_room(extent * static_cast<double>(type.bytes));
  if (extent > 0x1p48) stream.refuse("has a shape that is too large");

  const Shape shape = sizes;
  const std::int64_t count = checked_numel(shape) * static_cast<std::int64_t>(type.bytes);
  const Tensor raw = known->buffer(shape);
  stream.read(address(raw), count);
  Tensor values = values_of(raw, type, shape);
  if (!values.defined())
    stream.decline("holds a uint64 that int64 cannot hold", "to keep its bits, save it as int64");
  return values;
}

}  // namespace spool::detail
