// Matrix products with so few rows, or so short a sum, that reading the large operand once is most
// of the work. Packing it, as `gemm` does, would take longer than the product.

#pragma once

#include "cpu/moves/strided.hpp"

namespace spool::cpu {

/// `c = a * b + bias` for a `c` with contiguous rows, if the product is a thin one. Returns whether
/// it was.
template <class T>
bool thin_product(Strided<const T> a, Strided<const T> b, const T* bias, Strided<T> c);

}  // namespace spool::cpu
