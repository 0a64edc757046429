#pragma once

// A tensor's checksum is the wrapping sum of one term for each element, so it may be added up in
// any order. A term mixes the element's bits with its position, so moving a value changes it too.

#include <cstddef>
#include <cstdint>

#include "core/math.hpp"

namespace spool::detail {

SPOOL_SHARED inline std::uint64_t checksum_term(std::uint64_t bits, std::uint64_t position) {
  std::uint64_t z = (bits ^ (position * 0x9E3779B97F4A7C15U)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 32U)) * 0x94D049BB133111EBU;
  return z ^ (z >> 29U);
}

/// Calls `f` with a value of the unsigned type that has `size` bytes.
template <class F>
void with_bits(std::size_t size, const F& f) {
  if (size == 1) f(std::uint8_t());
  if (size == 2) f(std::uint16_t());
  if (size == 4) f(std::uint32_t());
  if (size == 8) f(std::uint64_t());
}

}  // namespace spool::detail
