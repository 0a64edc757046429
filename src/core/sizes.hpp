#pragma once

#include <cstdint>

#include "core/math.hpp"

namespace spool::detail {

SPOOL_SHARED constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

SPOOL_SHARED constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) {
  return ceil_div(a, b) * b;
}

/// Where part number `part` begins, when `count` items are split evenly into `parts`.
SPOOL_SHARED constexpr std::int64_t part_begin(std::int64_t count, std::int64_t parts,
                                               std::int64_t part) {
  return (count / parts * part) + (part < count % parts ? part : count % parts);
}

/// For how many of 0, 1, ... below `count` a condition holds, when it holds only for the first
/// ones.
template <class Holds>
SPOOL_SHARED std::int64_t count_while(std::int64_t count, const Holds& holds) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = (low + count) / 2;
    holds(middle) ? low = middle + 1 : count = middle;
  }
  return low;
}

}  // namespace spool::detail
