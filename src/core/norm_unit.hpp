#pragma once

// A norm gives the same result for `x * unit` and `eps * unit^2` as for `x` and `eps`. Kernels
// first try a unit of 1, and take their statistics again only where that left the range.

#include "core/math.hpp"

namespace spool::detail {

/// The power of two to multiply values of type `T` by, given the `variance` plus eps that they had
/// as they were, and `any` one of them. A large value with no variance has only equals.
template <class T>
SPOOL_SHARED T norm_unit(double variance, double any) {
  constexpr bool is_float = sizeof(T) == sizeof(float);
  constexpr double usual = is_float ? 0x1p100 : 0x1p800;
  if (!(variance <= usual)) return static_cast<T>(is_float ? 0x1p-84 : 0x1p-600);
  const bool is_tiny = variance < 1 / usual && any > -1 && any < 1;
  return is_tiny ? static_cast<T>(is_float ? 0x1p96 : 0x1p640) : 1;
}

/// The power of two to multiply values by, so that they can have `mean` taken from them.
template <class T>
SPOOL_SHARED T unit_beside(T mean) {
  return mean > 0x1p100 || mean < -0x1p100 ? static_cast<T>(0.5) : 1;
}

/// The inverse deviation of values that were multiplied by `unit` and then had this `variance`.
SPOOL_SHARED inline double inverse_deviation_of(double variance, double eps, double unit) {
  return 1 / Math<double>::sqrt(variance + (eps * unit * unit));
}

}  // namespace spool::detail
