#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "core/math.hpp"

namespace spool::detail {

/// Moves one channel's running statistics towards a batch's, in the same way on every backend.
class RunningStatistics {
 public:
  /// The batch has `rows` values for each channel, and the statistics are stored as `dtype`.
  RunningStatistics(double momentum, std::int64_t rows, DType dtype)
      : momentum_(momentum),
        unbiased_(static_cast<double>(rows) / static_cast<double>(rows - 1)),
        largest_(largest_finite(dtype)) {}

  /// Changes nothing if either result would not be finite once it is stored.
  SPOOL_SHARED void update(double& mean, double& variance, double batch_mean,
                           double biased_variance) const {
    const double next_mean = ((1 - momentum_) * mean) + (momentum_ * batch_mean);
    const double next_variance =
        ((1 - momentum_) * variance) + (momentum_ * biased_variance * unbiased_);
    if (!(next_mean >= -largest_ && next_mean <= largest_ && next_variance <= largest_)) return;
    mean = next_mean;
    variance = next_variance;
  }

 private:
  double momentum_;
  double unbiased_;
  double largest_;
};

}  // namespace spool::detail
