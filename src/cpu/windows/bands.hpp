#pragma once

#include <algorithm>
#include <cstdint>

#include "core/layout.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {

/// Neighbouring lines of a tensor [outer, length, inner], which a kernel takes side by side.
struct Band {
  std::int64_t outer;
  std::int64_t first;  ///< Along `inner`.
  std::int64_t width;
};

constexpr std::int64_t widest_band = 128;

/// Shares the bands out among threads. Each thread calls `start()` once, to get the function that
/// it calls with each of its bands.
template <class Start>
void for_each_band(const detail::Lines& lines, const Start& start) {
  const std::int64_t bands = ceil_div(lines.inner, widest_band);
  parallel_for(lines.outer * bands, grain_for(lines.length * std::min(lines.inner, widest_band)),
               [&](std::int64_t begin, std::int64_t end) {
                 const auto visit = start();
                 for (std::int64_t task = begin; task < end; ++task) {
                   const std::int64_t first = bands == 1 ? 0 : task % bands * widest_band;
                   visit(Band{bands == 1 ? task : task / bands, first,
                              std::min(widest_band, lines.inner - first)});
                 }
               });
}

}  // namespace spool::cpu
