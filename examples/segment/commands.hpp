#pragma once

#include <filesystem>
#include <spool/device.hpp>
#include <spool/error.hpp>
#include <string>

#include "options.hpp"

namespace segment {

// Each returns the program's exit status.
int check(const DataOptions& options);
int train(const TrainOptions& options);
int predict(const PredictOptions& options);

/// An error's text without its op and line, which mean nothing to someone who runs the program.
std::string message_of(const std::exception& error);

/// How many ranks `mpirun` or `srun` has started, or 1.
int launched_ranks();

/// Refuses an unusable one before any work.
spool::Device chosen_device(const std::string& name);
void make_folder(const std::filesystem::path& folder);

}  // namespace segment
