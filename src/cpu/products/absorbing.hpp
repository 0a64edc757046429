// In an absorbing product, a term with a factor of 0 is 0 even if the other factor is NaN or
// infinite. It differs from a plain product only where that is not finite, so the plain one is
// tried first.

#pragma once

#include <functional>

#include "spool/tensor.hpp"

namespace spool::cpu {

/// Writes its last argument, whose elements are plain sums of products of the other two's.
using Bilinear = std::function<void(const Tensor&, const Tensor&, const Tensor&)>;

/// Makes `out`, which `multiply` has made from `a` and `b`, their absorbing product. It is float32
/// or float64, with no gaps.
void make_absorbing(const Tensor& a, const Tensor& b, const Tensor& out, const Bilinear& multiply);

bool is_finite(const Tensor& t);

}  // namespace spool::cpu
