#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "spool/optim/optimizer.hpp"

namespace spool::optim {

/// The options of `Adam`, with PyTorch's meanings.
struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// An L2 penalty, added to the gradient.
  double weight_decay = 0;
  /// Skips a trainable parameter that has no gradient, instead of refusing the step.
  bool allow_unused = false;
};

/// The options of `Adam::add_group`. One that is left out is taken from group 0.
struct AdamGroupOptions {
  std::optional<double> lr = std::nullopt;
  std::array<std::optional<double>, 2> betas = {};
  std::optional<double> eps = std::nullopt;
  std::optional<double> weight_decay = std::nullopt;
  std::optional<bool> allow_unused = std::nullopt;
};

/// Adam (Kingma and Ba).
class Adam final : public Optimizer {
 public:
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {},
                Location where = Location::current());

  /// Gives `parameters` options of their own, and returns the new group's number.
  std::size_t add_group(const Parameters& parameters, const AdamGroupOptions& options,
                        Location where = Location::current());

 private:
  void update(Update& update) override;
  void finish(std::span<Update> updates) override;
  void check_state(const std::string& name, const Shape& shape,
                   const StateDict& state) const override;

  std::vector<AdamOptions> options_;  ///< By group. The rates in use are the base's.
};

}  // namespace spool::optim
