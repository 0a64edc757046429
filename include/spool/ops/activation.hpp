#pragma once

#include <cstdint>

#include "spool/operand.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The options of `leaky_relu`.
struct LeakyReluOptions {
  double negative_slope = 0.01;  ///< The slope below 0.
};

/// The options of `elu`.
struct EluOptions {
  double alpha = 1;  ///< The depth of the curve below 0.
};

/// The two forms of `gelu`.
enum class GeluApproximation : std::uint8_t { none, tanh };

/// The options of `gelu`.
struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;  ///< Which form to compute.
};

/// The options of `softplus`.
struct SoftplusOptions {
  double beta = 1;  ///< The sharpness of the bend.
  /// Where `beta * input` is above this, the result is `input`.
  double threshold = 20;
};

/// `max(input, 0)`.
Tensor relu(const TensorArg& input);
/// `input` above 0, and `negative_slope * input` below.
Tensor leaky_relu(const TensorArg& input, const LeakyReluOptions& options = {});
/// `input` above 0, and `alpha * (exp(input) - 1)` below.
Tensor elu(const TensorArg& input, const EluOptions& options = {});
/// The scaled exponential linear unit: about `1.05 input` above 0, and `1.76 (exp(input) - 1)`
/// below.
Tensor selu(const TensorArg& input);
/// `input` times the chance that a standard normal number is below it.
Tensor gelu(const TensorArg& input, const GeluOptions& options = {});
/// `input * sigmoid(input)`.
Tensor silu(const TensorArg& input);
/// `input * clamp(input + 3, 0, 6) / 6`.
Tensor hardswish(const TensorArg& input);
/// `log(1 + exp(beta * input)) / beta`.
Tensor softplus(const TensorArg& input, const SoftplusOptions& options = {});
/// `1 / (1 + exp(-input))`.
Tensor sigmoid(const TensorArg& input);
/// The logarithm of `sigmoid`, accurate at any size.
Tensor log_sigmoid(const TensorArg& input);
/// The hyperbolic tangent.
Tensor tanh(const TensorArg& input);

/// `exp(input)`, scaled to sum to 1 along `dim`.
Tensor softmax(const Tensor& input, std::int64_t dim, Location where = Location::current());
/// The logarithm of `softmax`, computed without overflow.
Tensor log_softmax(const Tensor& input, std::int64_t dim, Location where = Location::current());

}  // namespace spool
#pragma GCC visibility pop
