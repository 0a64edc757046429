// A physics-informed network solves Poisson's equation on the unit square:
//
//   -(u_xx + u_yy) = 5 pi^2 sin(pi x) sin(2 pi y),   u = 0 on the border.
//
// It never sees the solution. The loss is the equation itself, which needs the second derivatives
// of the network for its inputs, and training differentiates those once more, for the weights.
//
//   pinn [DEVICE]

#include <cstdio>
#include <numbers>
#include <spool/spool.hpp>

using namespace spool;
using std::numbers::pi;

namespace {

constexpr int steps = 1500;
constexpr int points_per_step = 256;

/// Points are [count, 2], and values are [count].
Tensor exact(const Tensor& points) {
  return sin(pi * points.select(1, 0)) * sin(2 * pi * points.select(1, 1));
}
Tensor source(const Tensor& points) { return 5 * pi * pi * exact(points); }

struct Solution : nn::Layer {
  nn::Sequential& net =
      child("net", nn::Sequential(nn::Linear(2, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(),
                                  nn::Linear(32, 1)));

  Tensor forward(Tensor points) const override {
    // This factor is 0 on the border, so that condition needs no term in the loss.
    const Tensor inside = prod(4 * points * (1 - points), 1);
    return inside * net((2 * points) - 1).squeeze(1);
  }
};

/// Each value depends on its own point alone, so the gradient of their sum holds every point's
/// slope.
Tensor laplacian(Tape& tape, const Tensor& u, const Tensor& points) {
  const Tensor slopes = tape.grad(sum(u), points);
  const auto curvature = [&](int axis) {
    return tape.grad(sum(slopes.select(1, axis)), points).select(1, axis);
  };
  return curvature(0) + curvature(1);
}

void solve(Device device) {
  manual_seed(0);
  Solution solution;
  solution.to(device);
  optim::Adam adam(solution, {.lr = 1e-2});
  optim::CosineAnnealingLR schedule(adam, steps);

  for (int step = 1; step <= steps; ++step) {
    Tape tape;
    const Tensor points = tape.watch(rand({points_per_step, 2}, {.device = device}));
    const Tensor loss = mean(square(laplacian(tape, solution(points), points) + source(points)));
    adam.step(tape.backward(loss, {.wrt = solution.parameters()}));
    schedule.step();
    if (step % 250 == 0)
      fmt::print("step {:4}   mean squared residual {:.5f}\n", step, loss.item<double>());
  }

  const Tensor ticks = linspace(0, 1, 101, {.device = device});
  const Tensor grid = stack({repeat_interleave(ticks, 101), repeat(ticks, 101)}, 1);
  const Tensor error = norm(solution(grid) - exact(grid)) / norm(exact(grid));
  fmt::print("Relative L2 error against the exact solution: {:.5f}\n", error.item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    solve(argc > 1 ? Device::parse(argv[1]) : Device::cpu());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
