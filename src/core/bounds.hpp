#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

namespace spool::detail {

/// A set of numbers with no NaN: its two ends, and an interval that holds all the rest. The ends
/// stand apart since one of them may be a label that is ignored, such as 255 or -100.
struct Bounds {
  static Bounds between(double least, double most) { return {least, least, most, most}; }

  [[nodiscard]] Bounds with(double value) const {
    Bounds wider = {std::min(low, value), inner_low, inner_high, std::max(high, value)};
    for (const double x : {low, high, value}) {
      if (std::isinf(x) ? low > high : (x == wider.low || x == wider.high)) continue;
      wider.inner_low = std::min(wider.inner_low, x);
      wider.inner_high = std::max(wider.inner_high, x);
    }
    return wider;
  }

  [[nodiscard]] Bounds with(const Bounds& other) const {
    if (other.low > other.high) return *this;
    Bounds wider = with(other.low).with(other.high);
    wider.inner_low = std::min(wider.inner_low, other.inner_low);
    wider.inner_high = std::max(wider.inner_high, other.inner_high);
    return wider;
  }

  bool operator==(const Bounds&) const = default;

  // As they start, it is empty.
  double low = HUGE_VAL;
  double inner_low = HUGE_VAL;
  double inner_high = -HUGE_VAL;
  double high = -HUGE_VAL;
};

/// What is known of a storage: see known_values.hpp.
struct Knowledge {
  std::optional<Bounds> whole;  ///< Of all that has been written.
  /// Of the views whose `checked` is a position here, counted from 1.
  std::vector<std::optional<Bounds>> parts = {};
  bool is_exposed = false;
};

}  // namespace spool::detail
