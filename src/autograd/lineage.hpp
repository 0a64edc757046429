#pragma once

// What a tape did not record is a constant to it, which is right for data and for targets. But a
// constant that came from parameters, or from an earlier tape, is often a gradient that was lost by
// mistake. So every op passes on these marks of a tensor's identity, until `detach` clears them:
//
//   from_parameters   It was computed from trainable parameters, and not under `NoGrad`.
//   from_tape         It was recorded under one of the program's tapes, or was made under a later
//                     tape from such a result.
//   from_scaled       It was computed from a gradient that still had a `GradScaler`'s scale.
//
// sweep_checks.hpp checks the first, and the gate the others.

#include <cstdint>
#include <span>
#include <string_view>

#include "spool/parameter.hpp"

namespace spool::detail {

/// The marks that an op's output gets from its inputs.
struct Lineage {
  bool from_parameters = false;
  bool is_stale = false;
  bool from_scaled = false;
};

/// Gives `tensor` the identity of a new constant. Its serial number says when it was made.
void make_constant(Tensor& tensor, Lineage lineage);
/// Marks a gradient of `output` as coming from parameters, if that does.
void inherit(Tensor& gradient, Identity output);

/// The serial number of the last constant of this thread.
std::uint64_t constants_clock();
/// Whether `constant` was made on this thread, and no later than when its clock showed `time`.
bool was_made_by(Identity constant, std::uint64_t time);

/// Whether the tape that recorded this tensor has finished, and a later one is recording now.
bool is_stale(Identity identity);
/// Whether a tape that is later than the tensor `stale` would record an op on `inputs`.
bool would_lose(Identity stale, std::span<const Identity> inputs);

/// Refuses a tensor of this name that has the mark `from_scaled`.
void require_unscaled(std::string_view name, const Tensor& tensor);

/// Refuses to put `value` in the parameter of this name if its gradient is being taken.
void require_assignable(const std::string& name, const Tensor& value);

}  // namespace spool::detail
