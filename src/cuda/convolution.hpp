#pragma once

// The two ways to run a convolution. Both take x, w and y in one dtype, none of them empty, with no
// gaps and with channels innermost.

#include <cstdint>
#include <span>

#include "cuda/cuda_backend.hpp"

namespace spool::cuda {

/// One pass of a convolution, named for the tensor that it writes from the other two.
struct Pass {
  enum class Writes : std::uint8_t { y, x, w };

  Writes writes;
  Convolution conv;
  Tensor x;
  Tensor w;
  Tensor y;

  [[nodiscard]] const Tensor& out() const {
    return writes == Writes::y ? y : (writes == Writes::x ? x : w);
  }
};

/// Loads cuDNN, and returns whether that worked.
bool has_cudnn();
/// Adds to the result if `accumulate`. Returns false if cuDNN has no exact and repeatable sum of
/// products for this pass, on this GPU.
bool run_with_cudnn(const Pass& pass, bool accumulate);

/// Needs images of float32 or float64.
void run_with_columns(const Pass& pass);

/// Adds a contiguous `bias` if it is defined, and mends up to three passes: see mending.cu.
void finish(std::span<const Pass> passes, const Tensor& bias);

}  // namespace spool::cuda
