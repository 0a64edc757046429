#pragma once

// Which flips and turns the labels allow. One is allowed unless it would give masks of a kind that
// the set almost never has.

#include "training/fingerprint.hpp"

namespace spool::segment {

struct Symmetry {
  Symmetry(const Dataset& data, const Fingerprint& print);

  std::vector<std::int64_t> flips;  ///< Axes.
  /// Whether the last two axes may be swapped, which with their flips gives quarter turns.
  bool turns = false;
  /// The axes along which a class keeps to one side of the image, or of another class.
  std::vector<std::int64_t> ordered;
  /// For each flip that is not allowed, and for turns, why not.
  std::vector<std::string> reasons;
};

}  // namespace spool::segment
