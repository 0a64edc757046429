#pragma once

// What composed ops use so that a result that fits is not lost on the way to it. The remedy is to
// multiply by a power of two, which rounds nothing. The host looks at a plain result first, and so
// pays for that only when it must. A GPU always pays, since to look would be to wait, and so does
// a graph, which must serve for any values.

#include "core/tracing.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {

/// Whether values can be read with no wait, and are not just the example of a trace.
inline bool can_look_at(const Tensor& t) {
  return t.device().type() != Device::Type::cuda && !varies(t);
}
/// Whether all values are from `least` to `most`. It is false if they cannot be looked at.
bool is_known_within(const Tensor& t, double least, double most);
bool is_known_finite(const Tensor& t);
/// Whether some value is not finite. It too is false if they cannot be looked at.
inline bool is_known_odd(const Tensor& t) { return can_look_at(t) && !is_known_finite(t); }

/// A constant: the `n` for which `x / 2^n` has a size from 1/2 to 1, or 0 if there is none.
Tensor exponent_of(const Tensor& x);
/// `x 2^n`, for whole and constant `n`.
Tensor times_power_of_two(const Tensor& x, const Tensor& n);
/// A constant: the power of two that brings each `size` near 1.
Tensor unit_for(const Tensor& size);

// The rest take float32 or float64, and keep the dims that they reduce.

/// `x` less its mean, in two steps, so that a large mean leaves nothing of its rounding.
Tensor centred(const Tensor& x, const Dims& dims);

/// A norm, in ordinary ops.
struct Standardized {
  Standardized(const Tensor& x, const Dims& dims, bool is_centred, double eps);

  Tensor unit;
  Tensor inverse_deviation;  ///< That of `x * unit`.
  Tensor values;
};

/// A sum of squares over a divisor.
struct Squares {
  Dims dims;
  double divisor = 1;
  bool is_centred = false;
  bool is_rooted = false;  ///< A root of 0 has the gradient 0.
};

Tensor sum_of_squares(const char* name, const Tensor& x, const Squares& squares);
/// `sum(abs(x)^p)^(1 / p)`, with the gradient 0 wherever `x` or the result is 0.
Tensor power_norm(const Tensor& x, const Dims& dims, double p);
/// The product of the rows of a matrix, which may be int64 too.
Tensor product_of_rows(const Tensor& rows);

/// `sum(x) / divisor`. It is defined beside `sum`, and keeps dims only if told to.
Tensor divided_sum(const Tensor& x, const Dims& dims, double divisor,
                   const ReduceOptions& options = {});

}  // namespace spool::detail
