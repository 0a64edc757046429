#include "io/stored_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/storage.hpp"

namespace spool::detail {
namespace {

template <class From, class To>
Tensor from_integers(const Tensor& bytes, const Shape& shape) {
  Tensor out = allocate(shape, dtype_of<To>, Device::cpu());
  std::copy_n(address<From>(bytes), out.numel(), address<To>(out));
  return out;
}

/// The value of a byte of sign, exponent and mantissa, if it is a finite number.
float finite_value(unsigned byte, unsigned mantissa_bits, int bias) {
  const unsigned one = 1U << mantissa_bits;
  const auto exponent = static_cast<int>((byte & 0x7FU) / one);
  const auto digits = static_cast<float>((byte % one) + (exponent > 0 ? one : 0));
  const float size = std::ldexp(digits / static_cast<float>(one), std::max(exponent, 1) - bias);
  return byte < 0x80 ? size : -size;
}

/// It has no infinities.
float e4m3(unsigned byte) { return (byte & 0x7FU) == 0x7F ? NAN : finite_value(byte, 3, 7); }

/// The upper byte of a float16.
float e5m2(unsigned byte) {
  if ((byte & 0x7FU) == 0x7C) return byte < 0x80 ? INFINITY : -INFINITY;
  return (byte & 0x7FU) > 0x7C ? NAN : finite_value(byte, 2, 15);
}

/// These two have no infinities either, and their NaN takes the place of -0.
float e4m3fnuz(unsigned byte) { return byte == 0x80 ? NAN : finite_value(byte, 3, 8); }
float e5m2fnuz(unsigned byte) { return byte == 0x80 ? NAN : finite_value(byte, 2, 16); }

/// A power of two, with no sign.
float e8m0(unsigned byte) {
  return byte == 0xFF ? NAN : std::ldexp(1.0F, static_cast<int>(byte) - 127);
}

template <float (*value_of)(unsigned)>
Tensor from_float8(const Tensor& bytes, const Shape& shape) {
  std::array<float, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) table[byte] = value_of(byte);
  Tensor out = allocate(shape, DType::float32, Device::cpu());
  const auto* const first = address<std::uint8_t>(bytes);
  std::transform(first, first + out.numel(), address<float>(out),
                 [&](std::uint8_t byte) { return table[byte]; });
  return out;
}

/// Spool's own types come first, in the order of `DType`.
constexpr StoredType types[] = {
    {"BOOL", 'b', 1, DType::boolean, from_integers<std::uint8_t, bool>},
    {"U8", 'u', 1, DType::uint8},
    {"I32", 'i', 4, DType::int32},
    {"I64", 'i', 8, DType::int64},
    {"F16", 'f', 2, DType::float16},
    {"BF16", 0, 2, DType::bfloat16},
    {"F32", 'f', 4, DType::float32},
    {"F64", 'f', 8, DType::float64},
    {"I8", 'i', 1, DType::int32, from_integers<std::int8_t, std::int32_t>},
    {"I16", 'i', 2, DType::int32, from_integers<std::int16_t, std::int32_t>},
    {"U16", 'u', 2, DType::int32, from_integers<std::uint16_t, std::int32_t>},
    {"U32", 'u', 4, DType::int64, from_integers<std::uint32_t, std::int64_t>},
    {"U64", 'u', 8, DType::int64},
    {"F8_E4M3", 0, 1, DType::float32, from_float8<e4m3>},
    {"F8_E5M2", 0, 1, DType::float32, from_float8<e5m2>},
    {"F8_E4M3FNUZ", 0, 1, DType::float32, from_float8<e4m3fnuz>},
    {"F8_E5M2FNUZ", 0, 1, DType::float32, from_float8<e5m2fnuz>},
    {"F8_E8M0", 0, 1, DType::float32, from_float8<e8m0>},
};

template <class Test>
const StoredType* find_type(const Test& test) {
  const StoredType* const found = std::ranges::find_if(types, test);
  return found != std::end(types) ? found : nullptr;
}

}  // namespace

Tensor StoredType::buffer(const Shape& shape) const {
  if (widen == nullptr) return allocate(shape, dtype, Device::cpu());
  return allocate({checked_numel(shape) * static_cast<std::int64_t>(bytes)}, DType::uint8,
                  Device::cpu());
}

Tensor StoredType::values(const Tensor& buffer, const Shape& shape) const {
  if (name == "U64" && std::ranges::any_of(buffer.data<std::int64_t>(),
                                           [](std::int64_t value) { return value < 0; }))
    return {};
  return widen != nullptr ? widen(buffer, shape) : buffer;
}

const StoredType* find_stored_type(std::string_view name) {
  return find_type([&](const StoredType& type) { return type.name == name; });
}

const StoredType* find_stored_type(char kind, std::size_t bytes) {
  return find_type(
      [&](const StoredType& type) { return type.kind == kind && type.bytes == bytes; });
}

const StoredType& stored_type_of(DType dtype) { return types[static_cast<std::size_t>(dtype)]; }

}  // namespace spool::detail
