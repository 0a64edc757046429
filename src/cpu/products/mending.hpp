// A plain product is tried first, and is mended only where it is not finite:
//
// - In an absorbing product, a term with a factor of 0 is 0 even if the other is NaN or infinite.
// - A sum that fits may have terms or partial sums that do not.

#pragma once

#include <functional>

#include "core/kernels.hpp"

namespace spool::cpu {

/// Writes its last argument, whose elements are plain sums of products of the other two's.
using Bilinear = std::function<void(const Tensor&, const Tensor&, const Tensor&)>;

/// Makes `out`, which `multiply` has made from `a` and `b`, their absorbing product. It is float32
/// or float64, with no gaps.
void make_absorbing(const Tensor& a, const Tensor& b, const Tensor& out, const Bilinear& multiply);

/// The same as a `Bilinear`, with a bias before the result. That may be undefined.
using Affine = std::function<void(const Tensor&, const Tensor&, const Tensor&, const Tensor&)>;

/// Makes the elements of `out` that are not finite again, where nothing can overflow.
void mend_overflow(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out,
                   const Affine& multiply);

/// Mends the plain product that has just been written, as the call asks.
void mend_product(const detail::kernel::Matmul& call);

bool is_finite(const Tensor& t);

}  // namespace spool::cpu
