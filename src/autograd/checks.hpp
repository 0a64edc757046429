#pragma once

// The checks that a tape and the transforms share.

#include "autograd/recording.hpp"

namespace spool::detail {

/// Refuses to let `op` look at the tape of another thread.
void require_readable(const Recording& tape, const char* op);
/// Refuses a tape that is used up, or belongs to another thread.
void require_open(const Recording& tape);
/// Refuses a tensor that is undefined, not floating-point, or on another thread's tape.
void require_differentiable(const char* name, const Tensor& t);
/// The entry of `loss` on an open tape.
Position checked_loss(const Recording& tape, const Tensor& loss, const char* name = "loss");
/// The gradient that a sweep starts from: `seed`, or 1 if that is undefined.
Tensor checked_seed(const char* name, const Tensor& output, const Tensor& seed);
/// `vector` in the dtype of `model`, whose shape and device it must have.
Tensor checked_vector(const char* name, const Tensor& vector, const char* model_name,
                      const Tensor& model);

}  // namespace spool::detail
