#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "spool/optim/optimizer.hpp"

#pragma GCC visibility push(default)
namespace spool::optim {

/// The options of `SGD`, with PyTorch's meanings.
struct SGDOptions {
  double lr = 1e-3;         ///< The learning rate.
  double momentum = 0;      ///< What each step keeps of the last one.
  double dampening = 0;     ///< The share of the gradient that momentum ignores.
  double weight_decay = 0;  ///< An L2 penalty, added to the gradient.
  bool nesterov = false;    ///< Looks one step of momentum ahead.
  /// Skips a trainable parameter that has no gradient, instead of refusing the step.
  bool allow_unused = false;
};

/// The options of `SGD::add_group`. One that is left out is taken from group 0.
struct SGDGroupOptions {
  std::optional<double> lr = std::nullopt;        ///< The learning rate.
  std::optional<double> momentum = std::nullopt;  ///< What each step keeps of the last one.
  /// The share of the gradient that momentum ignores.
  std::optional<double> dampening = std::nullopt;
  std::optional<double> weight_decay = std::nullopt;  ///< The weight decay.
  std::optional<bool> nesterov = std::nullopt;        ///< Looks one step of momentum ahead.
  std::optional<bool> allow_unused = std::nullopt;    ///< Skips a parameter that has no gradient.
};

/// Stochastic gradient descent, with momentum if asked.
class SGD final : public Optimizer {
 public:
  /// Makes `parameters` group 0.
  explicit SGD(const Parameters& parameters, const SGDOptions& options = {},
               Location where = Location::current());

  /// Gives `parameters` options of their own, and returns the new group's number.
  std::size_t add_group(const Parameters& parameters, const SGDGroupOptions& options,
                        Location where = Location::current());

 private:
  void update(Update& update) override;
  [[nodiscard]] Arithmetic arithmetic(std::size_t group) const override;
  void choose_rule(const Update& update, detail::ParameterUpdate& work) const override;
  void check_state(const std::string& name, const Shape& shape, const StateDict& state,
                   std::size_t group) const override;

  std::vector<SGDOptions> options_;  ///< By group. The rates in use are the base's.
};

}  // namespace spool::optim
#pragma GCC visibility pop
