#pragma once

#include <cstdint>

#include "spool/optim/optimizer.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// The options of `GradScaler`, with PyTorch's meanings.
struct GradScalerOptions {
  double init_scale = 65536;    ///< The scale at first.
  double growth_factor = 2;     ///< Multiplies the scale after a run of good steps.
  double backoff_factor = 0.5;  ///< Multiplies it after a skipped step.
  /// How many rounds in a row must succeed before the scale grows.
  std::int64_t growth_interval = 2000;
  /// If false, nothing is scaled or skipped.
  bool enabled = true;
};

/// Keeps float16 gradients from underflowing, by scaling the loss as far as they can bear.
/// `Gradients` remember the scale of their loss, so they cannot be unscaled twice, or be clipped or
/// given to an optimiser while they are scaled.
///
/// The scale changes once in a round, in which the optimisers of the round before may each step
/// once. So several share a scaler as in PyTorch, with `update()` at the end of each iteration.
class GradScaler {
 public:
  /// Starts at `init_scale`.
  explicit GradScaler(const GradScalerOptions& options = {}, Location where = Location::current());

  /// `loss` times the scale, to give to `backward`. That refuses a loss which is scaled only in
  /// part, or twice.
  Tensor scale(const Tensor& loss, Location where = Location::current()) const;
  /// Takes the scale out of `gradients`. It is needed only to clip them or look at them.
  void unscale(Gradients& gradients, Location where = Location::current()) const;
  /// Steps `optimizer` with the unscaled gradients, and adjusts the scale. If one of its gradients
  /// is not finite, it skips the step and returns false. If that still happens at a scale of 2^-14,
  /// overflow is not the cause, and it throws as the optimiser would.
  bool step(optim::Optimizer& optimizer, const Gradients& gradients,
            Location where = Location::current());

  /// The present scale.
  [[nodiscard]] double get_scale() const;

  /// A snapshot of the scale and its count of good steps.
  [[nodiscard]] StateDict state_dict() const;
  /// Restores a snapshot, all or nothing.
  void load_state_dict(const StateDict& state, Location where = Location::current());

 private:
  struct Level {
    double scale = 1;
    std::int64_t good_steps = 0;
  };

  void adjust(std::int64_t& last_round, bool has_stepped, double used);

  GradScalerOptions options_;
  mutable detail::Lock lock_;
  Level now_;     ///< As if the round were over.
  Level before_;  ///< As the round began.
  std::int64_t round_ = 0;
  std::int64_t steps_ = 0;  ///< In this round, like the next.
  bool has_skipped_ = false;
};

}  // namespace spool
#pragma GCC visibility pop
