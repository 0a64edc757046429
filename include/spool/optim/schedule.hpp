#pragma once

#include <cstdint>
#include <vector>

#include "spool/optim/optimizer.hpp"

namespace spool::optim {

/// Sets an optimiser's learning rates from a count of steps. The optimiser must outlive it and
/// stay where it is. For a schedule of your own, override `rate`.
class LRScheduler {
 public:
  LRScheduler(const LRScheduler&) = delete;
  LRScheduler& operator=(const LRScheduler&) = delete;
  virtual ~LRScheduler() = default;

  /// Advances one step and sets every group's rate. Call it after the optimiser's `step`.
  void step(Location where = Location::current());
  /// How many times `step` has been called.
  [[nodiscard]] std::int64_t steps() const { return steps_; }

 protected:
  /// Takes each group's present rate as its initial one.
  explicit LRScheduler(Optimizer& optimizer);

  /// The rate after `steps` steps, for a group that began at `initial`.
  [[nodiscard]] virtual double rate(double initial, std::int64_t steps) const = 0;

 private:
  void note_new_groups();

  Optimizer* optimizer_;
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

 private:
  [[nodiscard]] double rate(double initial, std::int64_t steps) const override;

  std::int64_t t_max_;
  double eta_min_;
};

}  // namespace spool::optim
