#pragma once

// What a run leaves in its folder.

#include "commands/commands.hpp"
#include "training/run.hpp"

namespace spool::segment {

/// `ranks` is how many there are.
void write_plan(const Run& run, const TrainOptions& options, int ranks);
/// Scores the best model, writes it with its reports, and says how it did.
void write_results(Run& run, const Dataset& data, const TrainOptions& options, int ranks);

}  // namespace spool::segment
