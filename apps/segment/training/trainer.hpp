#pragma once

#include <functional>

#include "report/progress.hpp"
#include "training/run.hpp"
#include "training/team.hpp"

namespace spool::segment {

struct FitOptions {
  std::int64_t save_every = 0;
  std::function<void()> save;  ///< Only the root calls it.
  Stopwatch sitting;           ///< Since the program started.
};

/// Trains until the last step, and returns 0; or until Ctrl-C or a request to end, and returns that
/// signal. Either way the run is saved.
int fit(Run& run, const Dataset& data, const Fingerprint& print, Team& team,
        const FitOptions& options);

}  // namespace spool::segment
