#include "io/raw_array.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

template <class From, class To>
Tensor converted(const Tensor& bytes, const Shape& shape) {
  Tensor out = allocate(shape, dtype_of<To>, Device::cpu());
  std::copy_n(address<From>(bytes), out.numel(), address<To>(out));
  return out;
}

struct Known {
  char kind;
  std::size_t bytes;
  DType dtype;
  Tensor (*convert)(const Tensor& bytes, const Shape& shape) = nullptr;
};

constexpr Known known_types[] = {
    {'b', 1, DType::boolean, converted<std::uint8_t, bool>},
    {'u', 1, DType::uint8},
    {'i', 1, DType::int32, converted<std::int8_t, std::int32_t>},
    {'i', 2, DType::int32, converted<std::int16_t, std::int32_t>},
    {'u', 2, DType::int32, converted<std::uint16_t, std::int32_t>},
    {'i', 4, DType::int32},
    {'u', 4, DType::int64, converted<std::uint32_t, std::int64_t>},
    {'i', 8, DType::int64},
    {'u', 8, DType::int64},
    {'f', 2, DType::float16},
    {'f', 4, DType::float32},
    {'f', 8, DType::float64},
};

}  // namespace

Tensor read_array(Stream& stream, RawType type, const std::vector<std::uint64_t>& sizes) {
  const Known* const known = std::ranges::find_if(
      known_types, [&](const Known& k) { return k.kind == type.kind && k.bytes == type.bytes; });
  if (known == std::end(known_types))
    stream.refuse(
        fmt::format("holds numbers of a type that Spool lacks ({}{})", type.kind, type.bytes));
  if (sizes.size() > Shape::max_rank)
    stream.refuse(
        fmt::format("has {} dims, but a tensor has at most {}", sizes.size(), Shape::max_rank));
  double extent = 1;  // The count of elements, if no size is 0.
  for (const std::uint64_t size : sizes)
    extent *= static_cast<double>(std::max<std::uint64_t>(size, 1));
  if (std::ranges::count(sizes, 0) == 0)
    stream.require_room(extent * static_cast<double>(type.bytes));
  if (extent > 0x1p48) stream.refuse("has a shape that is too large");

  const Shape shape = sizes;
  const std::int64_t count = checked_numel(shape) * static_cast<std::int64_t>(type.bytes);
  Tensor raw = known->convert != nullptr ? allocate({count}, DType::uint8, Device::cpu())
                                         : allocate(shape, known->dtype, Device::cpu());
  std::byte* const bytes = address(raw);
  stream.read(bytes, count);
  if (type.bytes > 1 && type.is_big_endian != (std::endian::native == std::endian::big)) {
    for (std::byte* at = bytes; at != bytes + count; at += type.bytes)
      std::reverse(at, at + type.bytes);
  }
  if (type.kind == 'u' && type.bytes == 8 &&
      std::ranges::any_of(raw.data<std::int64_t>(), [](std::int64_t value) { return value < 0; }))
    stream.refuse("holds a uint64 that int64 cannot hold");
  return known->convert != nullptr ? known->convert(raw, shape) : raw;
}

}  // namespace spool::detail
