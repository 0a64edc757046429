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
            widest,
            waits,
            halvings};
  }
  void print() const;

  Settings settings;
  /// Why each setting is what it is, by its flag.
  std::map<std::string, std::string> reasons;
  std::string encoder;
  std::int64_t merges = 1;
  std::int64_t widest = 0;
  std::vector<std::int64_t> waits = {};
  std::vector<std::int64_t> halvings = {};
};

/// What a plan is for.
struct Machine {
  /// Its speed, as a number of times two cores: more of them help less and less, and a GPU is worth
  /// many.
  double power = 1;
  std::optional<double> gpu_bytes = std::nullopt;  ///< The free memory of its GPU, if it uses one.
  bool has_bfloat16 = false;
};

/// The time that a plan is for, in seconds of two fast cores. `minutes` is what the user will give
/// it, if they have said. If not, all CPUs get the same plan.
double effort_for(const Fingerprint& print, std::optional<double> minutes, const Machine& machine);

/// `input` is what the samples have in common. Volumes are at the spacing of the plan already.
Plan make_plan(const Dataset& data, const Fingerprint& print, const Input& input,
               const Choices& choices, const Start& start, std::optional<double> minutes,
               const Machine& machine);

/// The model that a plan trains.
Description describe(const Plan& plan, const Dataset& data, const Fingerprint& print, Input input);

}  // namespace spool::segment
