#pragma once

#include <string>

#include "spool/tensor.hpp"

namespace spool::cuda {

/// Loads cuBLAS, and returns why that failed, or nothing.
std::string cublas_problem();

/// `c = a b`, or `c += a b`, for [batch, M, K] and [batch, K, N] of one dtype and with no size of
/// 0. `a` and `b` may have any strides. The rows of `c` must be contiguous.
void multiply(const Tensor& a, const Tensor& b, const Tensor& c, bool accumulate);

}  // namespace spool::cuda
