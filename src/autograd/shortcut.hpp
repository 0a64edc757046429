#pragma once

#include "core/formulas.hpp"
#include "spool/operand.hpp"

namespace spool::detail {

/// `formula(g, other)` for a backward rule, straight from the kernel and in the buffer of `g` if it
/// can be. It is undefined, and the rule must call an op, unless no tape follows the two and
/// `other` is a number or is like `g`: then there is nothing for the gate to check or to record.
Tensor shortcut(const formula::Any& formula, const Operand& g, const Operand& other);

}  // namespace spool::detail
