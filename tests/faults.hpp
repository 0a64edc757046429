#pragma once

// A training step that is interrupted at each point in turn.

#include "support.hpp"

/// It has each kind of state that a step changes.
struct FragileRun {
  explicit FragileRun(Device device)
      : x(noise({2, 1, 4, 4}, 1).to(device)), labels(arange(2, {.device = device})) {
    fill(net, device);
  }

  void step() {
    Tape tape;
    Gradients gradients = tape.backward(cross_entropy(net(x), labels));
    gradients.clip_norm(0.1);
    // Something else holds one weight, so the step must make a new buffer for it.
    const Tensor held = net.parameters().front().detach();
    adam.step(gradients);
  }

  /// The parameters and the optimiser's state.
  [[nodiscard]] Reals state() const {
    Tensors all = {flat(adam.state_dict())};
    for (const Parameter& parameter : net.parameters()) all.push_back(parameter);
    return reals(flat(all));
  }

  nn::Sequential net{nn::Conv2d(1, 2, 3, {.padding = 1}),
                     nn::BatchNorm2d(2),
                     nn::ReLU(),
                     nn::MaxPool2d(2),
                     nn::Flatten(),
                     nn::Linear(8, 2)};
  optim::Adam adam{net};
  Tensor x;
  Tensor labels;
};

/// `fail_after(n)` makes allocation number `n` from now throw a `Failure`, and -1 none. Returns the
/// number of allocations in a step.
template <class Failure>
int check_each_failure(Device device, int earlier_steps, void (*fail_after)(std::int64_t),
                       std::size_t (*in_use)()) {
  const auto trained = [&](int steps) {
    auto run = std::make_unique<FragileRun>(device);
    while (steps-- > 0) run->step();
    return run;
  };
  const Reals before = trained(earlier_steps)->state();
  const Reals after = trained(earlier_steps + 1)->state();
  for (int point = 0;; ++point) {
    const std::size_t used = in_use();
    bool is_right = true;
    bool failed = false;
    {
      const auto run = trained(earlier_steps);
      try {
        fail_after(point);
        run->step();
      } catch (const Failure&) {
        failed = true;
      }
      fail_after(-1);
      if (failed) {
        is_right = run->state() == before;
        run->step();
      }
      is_right = is_right && run->state() == after;
    }
    const bool leaked = in_use() > used;
    REQUIRE_MESSAGE(is_right, "at allocation ", point);
    REQUIRE_MESSAGE(!leaked, "at allocation ", point);
    if (!failed) return point;
  }
}
