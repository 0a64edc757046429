#pragma once

// The primitives under attention, whose arguments have been checked and widened. `scores` is the
// shape [..., L, S], to which their leading dims and the mask broadcast.

#include "core/kernels.hpp"

namespace spool::detail {

/// The softmax of the scores.
Tensor attention_weights(const Attention& a, const Shape& scores);
/// That times the values, in one kernel each way. Nothing may be empty.
Tensor fused_attention(const Attention& a, const Shape& scores);

}  // namespace spool::detail
