#pragma once

#include <cstdint>

#include "spool/operand.hpp"

namespace spool {

/// `max(input, 0)`.
Tensor relu(const TensorArg& input);
/// The scaled exponential linear unit: about `1.05 input` above 0, and `1.76 (exp(input) - 1)`
/// below.
Tensor selu(const TensorArg& input);
/// `1 / (1 + exp(-input))`.
Tensor sigmoid(const TensorArg& input);
/// The hyperbolic tangent.
Tensor tanh(const TensorArg& input);

/// `exp(input)`, scaled to sum to 1 along `dim`.
Tensor softmax(const Tensor& input, std::int64_t dim, Location where = Location::current());
/// The logarithm of `softmax`, computed without overflow.
Tensor log_softmax(const Tensor& input, std::int64_t dim, Location where = Location::current());

}  // namespace spool
