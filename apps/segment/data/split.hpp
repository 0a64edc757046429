#pragma once

// Which images are held out.

#include "data/sample.hpp"

namespace spool::segment {

/// Holds out one fold of the samples, unless a folder of their own has done so. It refuses a split
/// that would leak, and returns sentences that say what it did.
std::vector<std::string> split_samples(std::vector<Sample>& samples, const Classes& classes,
                                       const DataOptions& options);

/// Every fifth, or with fewer than five the last, whatever they hold.
void hold_out_fifths(std::vector<Sample>& samples);

}  // namespace spool::segment
