#pragma once

#include <bit>
#include <cstdint>

#include "core/math.hpp"

namespace spool::detail {

/// A size that is divided by often. It takes a multiplication and a shift (Granlund and Montgomery,
/// 1994), where a GPU's 64-bit division is a long subroutine. What is divided may not be negative.
class Divisor {
 public:
  Divisor() = default;
  Divisor(std::int64_t size) : size_(size) {
    if (size < 2) return;
    const auto whole = static_cast<std::uint64_t>(size);
    shift_ = std::bit_width(whole - 1);
    const __uint128_t excess = (std::uint64_t{1} << shift_) - whole;
    multiplier_ = static_cast<std::uint64_t>((excess << 64U) / whole) + 1;
  }

  SPOOL_SHARED operator std::int64_t() const { return size_; }

  SPOOL_SHARED friend std::int64_t operator/(std::int64_t n, const Divisor& by) {
    const auto whole = static_cast<std::uint64_t>(n);
    const auto high = static_cast<std::uint64_t>((__uint128_t{whole} * by.multiplier_) >> 64U);
    return static_cast<std::int64_t>((high + whole) >> by.shift_);
  }
  SPOOL_SHARED friend std::int64_t operator%(std::int64_t n, const Divisor& by) {
    return n - (n / by * by.size_);
  }

 private:
  std::int64_t size_ = 1;
  std::uint64_t multiplier_ = 0;
  std::uint64_t shift_ = 0;
};

}  // namespace spool::detail
