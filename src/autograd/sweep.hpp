#pragma once

#include <functional>
#include <vector>

#include "autograd/recording.hpp"

namespace spool::detail {

struct SweepRequest {
  Position output = constant;
  Tensor seed;
  /// The entries whose gradients are wanted. A `constant` is allowed, and gets none.
  std::vector<Position> targets;
  /// Frees each entry's saved values once they have been used.
  bool consume = false;
  std::function<void(const EntryInfo&)> on_entry = nullptr;
};

/// The gradient of the output with respect to each target: undefined where there is no path.
std::vector<Tensor> sweep(Recording& tape, const SweepRequest& request);

}  // namespace spool::detail
