#pragma once

// The checks that a tape and the transforms share.

#include "spool/tensor.hpp"

namespace spool::detail {

/// Refuses a tensor that is undefined, not floating-point, or on another thread's tape.
void require_differentiable(const char* name, const Tensor& t);
/// The gradient that a sweep starts from: `seed`, or 1 if that is undefined.
Tensor checked_seed(const char* name, const Tensor& output, const Tensor& seed);
/// `vector` in the dtype of `model`, whose shape and device it must have.
Tensor checked_vector(const char* name, const Tensor& vector, const char* model_name,
                      const Tensor& model);

}  // namespace spool::detail
