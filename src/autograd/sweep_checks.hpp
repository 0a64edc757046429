#pragma once

// Graphs on which a sweep would give the derivative of something other than what was meant.

#include <optional>
#include <vector>

#include "autograd/recording.hpp"

namespace spool::detail {

/// Refuses a loss that has a term which came from trainable parameters without being recorded.
void require_recorded_terms(const Recording& tape, Position loss);

/// The scale that a `GradScaler` gave to `loss`, if any. Refuses a loss whose gradient is not all
/// multiplied by that one number.
std::optional<double> scale_of(const Recording& tape, Position loss);

/// Refuses an `input`, to which no gradient came from `output`, if it could not have had one.
void require_could_reach(const Recording& tape, const Tensor& output, const Tensor& input);

/// Refuses to assign `cell` what a tape has recorded a model computing, as a hypernetwork does. A
/// copy or an average of parameters, or a function of the cell's own value, is an update by hand.
void require_update_by_hand(const Cell& cell, const Tensor& value);

/// For each entry, whether it watches a tensor too late for `loss`, which used the tensor itself.
std::vector<bool> find_late(const Recording& tape, Position loss);

/// For each entry, whether a derivative was taken of something that depends on it.
std::vector<bool> find_differentiated(const Recording& tape);

}  // namespace spool::detail
