#pragma once

// Choosing the settings of a run from its data.

#include <map>

#include "training/fingerprint.hpp"
#include "training/settings.hpp"
#include "training/start.hpp"

namespace spool::segment {

struct Plan {
  /// The patch with x last, as tensors have it.
  [[nodiscard]] Shape patch() const {
    return std::vector(settings.patch.rbegin(), settings.patch.rend());
  }
  [[nodiscard]] Architecture architecture(std::size_t axes) const {
    return {static_cast<std::int64_t>(axes),
            encoder,
            settings.width,
            settings.depth,
            settings.stride,
            merges,
            widest};
  }
  void print() const;

  Settings settings;
  /// Why each setting is what it is, by its flag.
  std::map<std::string, std::string> reasons;
  std::string encoder;
  std::int64_t merges = 1;
  std::int64_t widest = 0;
};

/// It depends only on its arguments, and not on the machine. `seconds` is the time that the user
/// will give it on two cores, if they have said. `input` is what the samples have in common.
Plan make_plan(const Dataset& data, const Fingerprint& print, const Input& input,
               const Choices& choices, const Start& start, std::optional<double> seconds);

/// The model that a plan trains.
Description describe(const Plan& plan, const Dataset& data, const Fingerprint& print, Input input);

}  // namespace spool::segment
