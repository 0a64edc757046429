#pragma once

#include <functional>
#include <vector>

#include "autograd/recording.hpp"

namespace spool::detail {

/// What a gradient that a rule has handed over is the gradient of.
enum class Given : std::uint8_t {
  whole,     ///< The input.
  slice,     ///< A part of the input.
  broadcast  ///< The input as the op stretched it. Its sum follows, as `whole`.
};

struct SweepRequest {
  Position output = constant;
  Tensor seed;
  /// The entries whose gradients are wanted. A `constant` is allowed, and gets none.
  std::vector<Position> targets;
  /// Frees each entry's saved values once they have been used.
  bool consume = false;
  std::function<void(const EntryInfo&)> on_entry = nullptr;
  /// Called with each gradient that the rule at `from` hands to one of its inputs.
  std::function<void(Position from, std::size_t input, const Tensor& part, Given)> on_give =
      nullptr;
};

/// The gradient of the output with respect to each target: undefined where there is no path.
std::vector<Tensor> sweep(Recording& tape, const SweepRequest& request);

}  // namespace spool::detail
