#pragma once

// What the host knows of the values in a GPU's tensors, so that a check on them need not wait.
// Tensors are values, so what is known stays true until a kernel reuses the memory.
//
// Integers are followed from where they were made, through views and copies. Floats are known only
// where they were checked, or were uploaded and are few.

#include "core/kernels.hpp"

namespace spool::detail {

/// Whether `range` is known to accept every value of `t`.
bool is_known(const Tensor& t, const Range& range);
/// Notes that it does.
void note_checked(const Tensor& t, const Range& range);
/// Notes that `t` is new and will be written in parts, so that it holds only what they do.
void note_unwritten(const Tensor& t);
/// Notes that code other than Spool's may write to `t`: now, or `for_good`.
void note_exposed(const Tensor& t, bool for_good);

/// Calls `run`, which queues `kernel`, and brings up to date what is known of all that it writes.
void follow_values(const kernel::Any& kernel, void (*run)(const kernel::Any&));

}  // namespace spool::detail
