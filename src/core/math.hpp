#pragma once

#include <cmath>
#include <cstdint>

/// Marks a function that is compiled for every backend.
#ifdef __CUDACC__
#define SPOOL_SHARED __host__ __device__
#else
#define SPOOL_SHARED
#endif

namespace spool::detail {

/// The functions that formulas may call. A backend specialises this for its vector types.
template <class T>
struct Math {
  /// The type of a constant.
  using Real = T;

  SPOOL_SHARED static T exp(T x) { return std::exp(x); }
  SPOOL_SHARED static T expm1(T x) { return std::expm1(x); }
  SPOOL_SHARED static T log1p(T x) { return std::log1p(x); }
  SPOOL_SHARED static T log(T x) { return std::log(x); }
  SPOOL_SHARED static T sqrt(T x) { return std::sqrt(x); }
  SPOOL_SHARED static T tanh(T x) { return std::tanh(x); }
  SPOOL_SHARED static T sin(T x) { return std::sin(x); }
  SPOOL_SHARED static T cos(T x) { return std::cos(x); }
  SPOOL_SHARED static T erf(T x) { return std::erf(x); }
  SPOOL_SHARED static T erfc(T x) { return std::erfc(x); }
  /// `exp(-x^2 / 2)`, and the normal distribution's mass below `x`. `1 + erf` would cancel.
  SPOOL_SHARED static T bell(T x) { return std::exp(T(-0.5) * x * x); }
  SPOOL_SHARED static T normal_mass(T x) { return T(0.5) * std::erfc(T(-0.7071067811865476) * x); }
  SPOOL_SHARED static T fmod(T x, T y) { return std::fmod(x, y); }
  SPOOL_SHARED static T pow(T x, T y) { return std::pow(x, y); }
};

template <>
struct Math<std::int64_t> {
  /// The divisors that could trap give 0.
  SPOOL_SHARED static std::int64_t fmod(std::int64_t x, std::int64_t y) {
    return y == 0 || y == -1 ? 0 : x % y;
  }

  /// Wraps on overflow. A negative exponent truncates towards 0.
  SPOOL_SHARED static std::int64_t pow(std::int64_t x, std::int64_t y) {
    if (y < 0 && x != 1 && x != -1) return 0;
    std::uint64_t result = 1;
    auto factor = static_cast<std::uint64_t>(x);
    for (auto bits = static_cast<std::uint64_t>(y); bits != 0; bits >>= 1U, factor *= factor) {
      if ((bits & 1U) != 0) result *= factor;
    }
    return static_cast<std::int64_t>(result);
  }
};

}  // namespace spool::detail
