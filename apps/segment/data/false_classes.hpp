#pragma once

// Mask values that would train as classes, but are none.

#include "data/census.hpp"

namespace spool::segment {

/// Refuses fewer than two classes, or too many. Unless it `trusts_values`, it also refuses soft
/// edges, object numbers, one class stored in several ways, and stray values.
void refuse_false_classes(const std::vector<Tally>& tallies, const std::vector<Sample>& samples,
                          const Classes& classes, bool trusts_values);

}  // namespace spool::segment
