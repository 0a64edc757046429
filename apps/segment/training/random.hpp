#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

namespace spool::segment {

/// A stream of numbers for one purpose. The standard fixes the engine's, but not a distribution's.
class Random {
 public:
  Random(std::uint64_t seed, std::uint64_t stream)
      : engine_((seed * 0x9E3779B97F4A7C15) ^ stream) {}

  /// From 0 up to 1.
  double share() { return static_cast<double>(engine_() >> 11U) * 0x1p-53; }
  /// From -1 up to 1.
  double signed_share() { return (2 * share()) - 1; }
  std::size_t below(std::size_t end) { return engine_() % end; }
  /// An index, given the running totals of their weights.
  std::size_t weighted(const std::vector<double>& totals) {
    return std::upper_bound(totals.begin(), totals.end() - 1, share() * totals.back()) -
           totals.begin();
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace spool::segment
