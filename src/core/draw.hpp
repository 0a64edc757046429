#pragma once

// Random numbers, written once for all backends. Each is a pure function of the seed, the number
// of the draw and the element's row-major position, so neither threads nor layouts can change it.

#include <cmath>
#include <cstdint>

#include "core/math.hpp"

namespace spool::detail {

/// 128 random bits: enough for two elements.
struct Bits {
  std::uint64_t first;
  std::uint64_t second;
};

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) on the counter (low, high).
SPOOL_SHARED inline Bits philox(std::uint64_t key, std::uint64_t low, std::uint64_t high) {
  const auto lower = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto upper = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  const auto join = [](std::uint64_t a, std::uint64_t b) { return a | (b << 32U); };
  std::uint32_t words[] = {lower(low), upper(low), lower(high), upper(high)};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t p = std::uint64_t{0xD2511F53} * words[0];
    const std::uint64_t q = std::uint64_t{0xCD9E8D57} * words[2];
    words[0] = upper(q) ^ words[1] ^ (lower(key) + (round * 0x9E3779B9U));
    words[1] = lower(q);
    words[2] = upper(p) ^ words[3] ^ (upper(key) + (round * 0xBB67AE85U));
    words[3] = lower(p);
  }
  return {join(words[0], words[1]), join(words[2], words[3])};
}

/// One call of `rand`, `randn` or `randint`.
struct Draw {
  enum class Kind : std::uint8_t { uniform, normal, integer };

  Kind kind = Kind::uniform;
  std::uint64_t seed = 0;
  std::uint64_t number = 0;
  int digits = 53;          ///< uniform: the bits that the dtype holds, so nothing rounds up to 1.
  std::int64_t low = 0;     ///< integer: the least value.
  std::uint64_t range = 1;  ///< integer: how many values there are.

  /// Elements `2 * pair` and `2 * pair + 1` of a uniform or normal draw.
  SPOOL_SHARED void reals(std::uint64_t pair, double* out) const {
    const Bits bits = philox(seed, pair, number);
    const std::uint64_t kept = ~std::uint64_t{0} << static_cast<unsigned>(64 - digits);
    out[0] = static_cast<double>((bits.first & kept) >> 11U) * 0x1p-53;
    out[1] = static_cast<double>((bits.second & kept) >> 11U) * 0x1p-53;
    if (kind != Kind::normal) return;
    const double radius = std::sqrt(-2 * std::log(1 - out[0]));  // Box and Muller
    const double angle = 6.283185307179586 * out[1];
    out[0] = radius * std::cos(angle);
    out[1] = radius * std::sin(angle);
  }

  /// Element `position` of an integer draw. It uses all 128 bits, so even a huge range is unbiased.
  [[nodiscard]] SPOOL_SHARED std::int64_t integer(std::uint64_t position) const {
    const Bits bits = philox(seed, position, number);
    const __uint128_t scaled =
        (__uint128_t{bits.first} * range) + ((__uint128_t{bits.second} * range) >> 64U);
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(low) +
                                     static_cast<std::uint64_t>(scaled >> 64U));
  }
};

}  // namespace spool::detail
