#pragma once

// What the two ways of averaging gradients share: after the reverse sweep, and during it.

#include "distributed/state.hpp"

namespace spool::detail {

/// The dims of a parameter as they lie in memory. Its gradient travels in this order, which saves a
/// transposition on the way out and another in the optimiser.
Dims stored_order(const Parameter& parameter);
/// A gradient from its elements in that order.
Tensor from_stored_order(const Tensor& flat, const Parameter& parameter);

/// The trainable ones of `options.parameters`, or else of `otherwise`.
std::vector<Parameter> chosen(const distributed::AverageOptions& options,
                              std::vector<Parameter> otherwise);

/// The plan of a `call` that averages the gradients of `parameters`.
Plan plan_for(GroupState& s, const char* call, const std::vector<Parameter>& parameters,
              const distributed::AverageOptions& options);

/// Refuses a gradient that is left out of `parameters` although their optimiser will apply it.
void require_listed(const Gradients& gradients, const std::vector<Parameter>& parameters);

/// Follows the round for that plan, which gave the ranks' `weights`, and returns what to divide
/// this rank's gradients by, so that their sum is the mean and cannot overflow. The first time for
/// a set of parameters, it checks that the ranks hold the same values of them.
double agree_to_start(GroupState& s, const std::vector<Parameter>& parameters,
                      const std::vector<double>& weights);

}  // namespace spool::detail
