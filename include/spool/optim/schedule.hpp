#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "spool/optim/optimizer.hpp"

namespace spool::optim {

/// Sets an optimiser's learning rates from a count of steps. The optimiser must outlive it and
/// stay where it is.
class LRScheduler {
 public:
  /// The rate after `steps` steps, for a group that began at `initial`.
  using Rate = std::function<double(double initial, std::int64_t steps)>;

  /// Takes each group's present rate as its initial one, and sets the rates of step 0.
  LRScheduler(Optimizer& optimizer, Rate rate, Location where = Location::current());
  LRScheduler(const LRScheduler&) = delete;
  LRScheduler& operator=(const LRScheduler&) = delete;
  virtual ~LRScheduler() = default;

  /// Advances one step and sets every group's rate. Call it after the optimiser's `step`.
  void step(Location where = Location::current());
  /// How many times `step` has been called.
  [[nodiscard]] std::int64_t steps() const { return steps_; }

 private:
  void move_to(std::int64_t steps, Location where);

  Optimizer* optimizer_;
  Rate rate_;
  std::vector<double> initial_;
  std::int64_t steps_ = 0;
};

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingOptions {
  /// The rate at the end.
  double eta_min = 0;
};

/// Lowers the rate along half a cosine, to reach `eta_min` after `t_max` steps. As in PyTorch, it
/// rises again if stepped further.
class CosineAnnealingLR final : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                    const CosineAnnealingOptions& options = {},
                    Location where = Location::current());
};

}  // namespace spool::optim
