#pragma once

// Products of bfloat16 matrices, on a processor that multiplies and adds two pairs of them in one
// instruction. A pair of neighbours along the sum's axis is then moved about as if it were a float.

#include "spool/tensor.hpp"

namespace spool::cpu {

/// Whether the kernels have that instruction, and this processor too.
bool multiplies_pairs();

/// `out = a b + bias` for matrices, summed in float32. `out` is row-major, and none is empty.
void multiply_by_pairs(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out);

}  // namespace spool::cpu
