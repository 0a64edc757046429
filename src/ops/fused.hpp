// A fused op has a kernel for its gradient, which no tape can see into. So when its rule is itself
// being recorded, it differentiates the same function composed of ordinary ops.

#pragma once

#include "autograd/rule.hpp"
#include "autograd/trace.hpp"

namespace spool::detail {

/// Whether a tape follows any of `gradients` or of the op's `count` inputs. The inputs are the
/// first saved tensors, and there is a gradient for each output. Any of either may be undefined.
bool needs_composed(const Step& step, std::size_t count, const Tensors& gradients);

/// Gives the inputs their gradients through `composed`.
void give_through(Step& step, std::size_t count, const Tensors& gradients,
                  const ListToList& composed);

}  // namespace spool::detail
