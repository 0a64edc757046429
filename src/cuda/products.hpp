#pragma once

#include <span>
#include <string>

#include "cuda/cuda_backend.hpp"

namespace spool::cuda {

/// `out = a b * scale + bias`, for [..., M, K] and [..., K, N] of one dtype and with no size of 0.
/// The rows of `out` are contiguous, and it may be float32 where they have 16 bits.
struct Product {
  Tensor a;
  Tensor b;
  Tensor out;
  Tensor bias = {};  ///< Contiguous.
  Mending mending = Mending::none;
  double scale = 1;
  Tensor exact = {};  ///< If defined, what `a * scale` was rounded from.
};

/// Makes up to three products, whose results have no gaps, and then mends them in one launch.
void make(std::span<const Product> products);

// mending.cu
void mend(std::span<const Product> products);

// cublas.cpp

/// Loads cuBLAS, and returns why that failed, or nothing.
std::string cublas_problem();
/// Whether cuBLAS can read the last two dims of `t` as they lie.
bool lies_as_matrices(const Tensor& t);
/// A batch [count, rows, columns] of such matrices, with no bias. It adds to `out` if `accumulate`.
/// With a `table` of the addresses of all of a, then b, then out, the batch may have any dims.
void multiply(const Product& p, bool accumulate = false, const Tensor& table = {});
/// One matrix with its bias. Returns false if cuBLASLt has no kernel for it.
bool multiply_with_bias(const Product& p);

}  // namespace spool::cuda
