// A fused op has a kernel for its gradient, which no tape can see into. So when its rule is itself
// being recorded, it differentiates the same function composed of ordinary ops.

#pragma once

#include "autograd/rule.hpp"
#include "autograd/trace.hpp"

namespace spool::detail {

/// If a tape follows any of `gradients` or of the op's `count` inputs, gives the inputs their
/// gradients through `composed`, and returns true. The inputs are the first saved tensors, and
/// there is a gradient for each output. Any of either may be undefined.
bool give_if_recorded(Step& step, std::size_t count, const Tensors& gradients,
                      const ListToList& composed);

/// The same, whatever the tapes follow.
void give_through(Step& step, std::size_t count, const Tensors& gradients,
                  const ListToList& composed);

}  // namespace spool::detail
