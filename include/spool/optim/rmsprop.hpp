#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "spool/optim/optimizer.hpp"

#pragma GCC visibility push(default)
namespace spool::optim {

/// The options of `RMSprop`, with PyTorch's meanings.
struct RMSpropOptions {
  double lr = 1e-2;  ///< The learning rate.
  /// The share of the mean square that each step keeps.
  double alpha = 0.99;
  double eps = 1e-8;        ///< Added to the denominator.
  double weight_decay = 0;  ///< An L2 penalty, added to the gradient.
  double momentum = 0;      ///< What each step keeps of the last one.
  /// Divides by the gradient's deviation, and not by its root mean square.
  bool centered = false;
  /// Skips a trainable parameter that has no gradient, instead of refusing the step.
  bool allow_unused = false;
};

/// The options of `RMSprop::add_group`. One that is left out is taken from group 0.
struct RMSpropGroupOptions {
  std::optional<double> lr = std::nullopt;            ///< The learning rate.
  std::optional<double> alpha = std::nullopt;         ///< What each step keeps of the mean square.
  std::optional<double> eps = std::nullopt;           ///< Added to the denominator.
  std::optional<double> weight_decay = std::nullopt;  ///< The weight decay.
  std::optional<double> momentum = std::nullopt;      ///< What each step keeps of the last one.
  std::optional<bool> centered = std::nullopt;        ///< Divides by the gradient's deviation.
  std::optional<bool> allow_unused = std::nullopt;    ///< Skips a parameter that has no gradient.
};

/// Divides each gradient by its running root mean square (Hinton).
class RMSprop final : public Optimizer {
 public:
  /// Makes `parameters` group 0.
  explicit RMSprop(const Parameters& parameters, const RMSpropOptions& options = {},
                   Location where = Location::current());

  /// Gives `parameters` options of their own, and returns the new group's number.
  std::size_t add_group(const Parameters& parameters, const RMSpropGroupOptions& options,
                        Location where = Location::current());

 private:
  void update(Update& update) override;
  [[nodiscard]] Arithmetic arithmetic(std::size_t group) const override;
  void choose_rule(const Update& update, detail::ParameterUpdate& work) const override;
  void migrate_state(StateDict& state, std::int64_t steps, std::size_t group) const override;

  std::vector<RMSpropOptions> options_;  ///< By group. The rates in use are the base's.
};

}  // namespace spool::optim
#pragma GCC visibility pop
