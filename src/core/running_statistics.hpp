#pragma once

#include <cmath>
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

  /// A batch that is not finite changes nothing. One whose variance does not fit makes that NaN.
  SPOOL_SHARED void update(double& mean, double& variance, double batch_mean,
                           double biased_variance) const {
    const double next_mean = ((1 - momentum_) * mean) + (momentum_ * batch_mean);
    const double next_variance =
        ((1 - momentum_) * variance) + (momentum_ * biased_variance * unbiased_);
    if (batch_mean * 0 != 0 || biased_variance != biased_variance || momentum_ == 0) return;
    mean = next_mean;
    variance = next_variance <= largest_ ? next_variance : NAN;
  }

 private:
  double momentum_;
  double unbiased_;
  double largest_;
};

}  // namespace spool::detail
