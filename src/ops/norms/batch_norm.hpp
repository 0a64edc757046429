#pragma once

#include "spool/ops/normalization.hpp"

namespace spool::detail {

/// `batch_norm` and, if it `rectifies`, `relu` of that, in one kernel each way.
Tensor normalize_batch(const Tensor& input, const TensorArg& running_mean,
                       const TensorArg& running_var, const Tensor& weight, const Tensor& bias,
                       const BatchNormOptions& options, bool rectifies,
                       Location where = Location::unknown());

}  // namespace spool::detail
