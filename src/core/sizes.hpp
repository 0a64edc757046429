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

}  // namespace spool::detail
