#pragma once

// Attention's weights for a query whose scores are not finite, written once for all backends. It is
// slow, and right even where a score is beyond the range of its type.

#include <cmath>
#include <cstdint>

#include "core/math.hpp"

namespace spool::detail {

/// `Row` gives `query(feature)`, `key(position, feature)` and the mask's `shift(position)`, which
/// is minus infinity for every key that is not seen.
template <class Row>
class ExactWeights {
 public:
  SPOOL_SHARED ExactWeights(const Row& row, std::int64_t keys, std::int64_t features, double scale)
      : row_(row), features_(features), scale_(scale) {
    find_largest(keys);
    if (largest_ * 0 != 0) {
      unit_ = 0x1p-520;  // In these units, no product of two doubles overflows.
      find_largest(keys);
    }
    for (std::int64_t key = 0; key < keys && total_ == total_; ++key) total_ += power(key);
  }

  [[nodiscard]] SPOOL_SHARED double operator()(std::int64_t key) const {
    if (!is_seen(key)) return 0;
    return total_ == total_ ? power(key) / total_ : total_;
  }

 private:
  [[nodiscard]] SPOOL_SHARED bool is_seen(std::int64_t key) const {
    return row_.shift(key) != -HUGE_VAL;
  }

  [[nodiscard]] SPOOL_SHARED double score(std::int64_t key) const {
    double sum = 0;
    for (std::int64_t i = 0; i < features_; ++i)
      sum += (row_.query(i) * unit_) * (row_.key(key, i) * unit_);
    return (sum * scale_) + (row_.shift(key) * unit_ * unit_);
  }

  [[nodiscard]] SPOOL_SHARED double power(std::int64_t key) const {
    return is_seen(key) ? Math<double>::exp((score(key) - largest_) / unit_ / unit_) : 0;
  }

  /// Stops at a NaN.
  SPOOL_SHARED void find_largest(std::int64_t keys) {
    largest_ = -HUGE_VAL;
    for (std::int64_t key = 0; key < keys && largest_ == largest_; ++key) {
      if (!is_seen(key)) continue;
      const double own = score(key);
      largest_ = own <= largest_ ? largest_ : own;
    }
  }

  Row row_;
  std::int64_t features_;
  double scale_;
  double unit_ = 1;
  double largest_ = 0;
  double total_ = 0;
};

}  // namespace spool::detail
