#include "core/dtype.hpp"

#include <array>
#include <cmath>

#include "core/fail.hpp"

namespace spool {

std::string to_string(DType dtype) {
  constexpr std::array names = {"boolean", "uint8",    "int32",   "int64",
                                "float16", "bfloat16", "float32", "float64"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

namespace detail {

bool overflows(double value, DType dtype) {
  const double largest = largest_finite(dtype);
  if (!std::isfinite(value) || std::abs(value) <= largest) return false;
  const double half_a_step = std::ldexp(1, std::ilogb(largest) - precision_of(dtype).digits);
  return std::abs(value) >= largest + half_a_step;
}

bool is_in_range(double value, DType dtype) {
  const double size = std::abs(value);
  return dtype == DType::float64 || (size >= FLT_MIN && size <= FLT_MAX) || size == 0 ||
         !std::isfinite(size);
}

void require_fits(const char* name, Scalar value, DType dtype) {
  const auto real = value.to<double>();
  bool fits = !is_floating_point(dtype) || !overflows(real, dtype);
  if (dtype == DType::uint8) fits = real > -1 && real < 0x1p8;
  if (dtype == DType::int32) fits = real > -0x1p31 - 1 && real < 0x1p31;
  if (dtype == DType::int64)
    fits = value.dtype() != DType::float64 || (real >= -0x1p63 && real < 0x1p63);
  if (!fits)
    fail<ValueError>(fmt::format("{} is {}, which {} cannot hold", name, describe(value), dtype));
}

std::string describe(Scalar value) {
  if (value.dtype() != DType::float64) return std::to_string(value.to<std::int64_t>());
  // A value that came from a float32 reads best with a float32's digits.
  const auto real = value.to<double>();
  const auto narrow = static_cast<float>(real);
  return narrow == real ? fmt::format("{}", narrow) : fmt::format("{}", real);
}

}  // namespace detail
}  // namespace spool
