#pragma once

// Each function that ends in an underscore gives a parameter a new value, as `assign` does. Random
// ones draw from `default_generator()`. Fans are those of a weight [out, in, kernel...].

#include <cstdint>

#include "spool/parameter.hpp"

#pragma GCC visibility push(default)
namespace spool::nn::init {

/// What follows a layer, which decides the gain.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// Which pass keeps its variance: the forward one, or the backward one.
enum class FanMode : std::uint8_t { fan_in, fan_out };

/// The bounds of `uniform_`.
struct UniformOptions {
  double a = 0;  ///< The lower bound.
  double b = 1;  ///< The upper bound.
};

/// The options of `normal_`.
struct NormalOptions {
  double mean = 0;  ///< The centre.
  double std = 1;   ///< The standard deviation.
};

/// The options of `trunc_normal_`. The bounds are values, and not counts of deviations.
struct TruncNormalOptions {
  double mean = 0;  ///< The centre.
  double std = 1;   ///< The standard deviation.
  double a = -2;    ///< The lower bound.
  double b = 2;     ///< The upper bound.
};

/// A factor on the values.
struct GainOptions {
  double gain = 1;  ///< See `calculate_gain`.
};

/// The options of the Kaiming forms.
struct KaimingOptions {
  /// The slope of `leaky_relu`.
  double a = 0;
  FanMode mode = FanMode::fan_in;                        ///< Which fan divides the variance.
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;  ///< Decides the gain.
};

/// The gain that makes up for a nonlinearity. Only `leaky_relu` uses the slope.
[[nodiscard]] double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

/// @name One value throughout
/// @{
void constant_(const Parameter& parameter, Scalar value, Location where = Location::current());
void zeros_(const Parameter& parameter, Location where = Location::current());
void ones_(const Parameter& parameter, Location where = Location::current());
/// @}

/// Uniform between two bounds.
void uniform_(const Parameter& parameter, const UniformOptions& options = {},
              Location where = Location::current());
/// Normal.
void normal_(const Parameter& parameter, const NormalOptions& options = {},
             Location where = Location::current());
/// Normal, drawn again until within the bounds. They must hold at least 1% of the distribution.
void trunc_normal_(const Parameter& parameter, const TruncNormalOptions& options = {},
                   Location where = Location::current());

/// @name Glorot and Bengio's: a variance of `2 gain^2 / (fan_in + fan_out)`
/// @{
void xavier_uniform_(const Parameter& parameter, const GainOptions& options = {},
                     Location where = Location::current());
void xavier_normal_(const Parameter& parameter, const GainOptions& options = {},
                    Location where = Location::current());
/// @}

/// @name He and others': a variance of `gain^2 / fan`
/// @{
void kaiming_uniform_(const Parameter& parameter, const KaimingOptions& options = {},
                      Location where = Location::current());
void kaiming_normal_(const Parameter& parameter, const KaimingOptions& options = {},
                     Location where = Location::current());
/// @}

/// Orthonormal rows, or columns if those are fewer, with all dims after the first as one.
void orthogonal_(const Parameter& parameter, const GainOptions& options = {},
                 Location where = Location::current());

}  // namespace spool::nn::init
#pragma GCC visibility pop
