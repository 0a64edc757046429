#pragma once

#include "ops/op.hpp"
#include "spool/ops/normalization.hpp"

namespace spool::detail {

/// The gate of a norm that can keep running statistics for each channel. Its arguments are the
/// input, the weight, the bias, the running mean and the running variance.
class ChannelNormOp : public Op {
 public:
  ChannelNormOp(const char* name, Location where, const Tensor& input,
                const TensorArg& running_mean, const TensorArg& running_var, const Tensor& weight,
                const Tensor& bias, const BatchNormOptions& options);

  /// Refuses a next running variance that a finite batch has taken out of range. A GPU is not
  /// waited for: there it is NaN, and so is every result that is evaluated with it.
  void require_held(const Tensor& next_var) const;
};

/// A vector [C] in a shape that broadcasts over the channels of `x`. An undefined one stays so.
inline Tensor per_channel(const Tensor& vector, const Tensor& x) {
  return vector.defined() ? vector.reshape(only_along(x.dim(), 1, x.shape()[1])) : vector;
}

}  // namespace spool::detail
