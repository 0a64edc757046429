// Finds a plate's conductivity from noisy temperatures, by gradient descent through its simulation.

#include <cstdio>
#include <memory>
#include <spool/eigen.hpp>
#include <spool/spool.hpp>

#include "heat.hpp"

using namespace spool;

namespace {

/// The simulation as an op: from conductivities [H, W] and sources [H * W, S], the temperatures.
///
/// A u = f gives du = A^-1 (df - dA u). So for the gradient g of u, one more solve with the same
/// factors gives the adjoint, A^-1 g. That is the gradient of f, and that of k is -adjoint' dA u.
Tensor temperatures(const Tensor& conductivity, const Tensor& sources) {
  return custom_op("temperatures", {conductivity, sources}, [](const Tensors& in) {
    const auto plate = std::make_shared<const heat::Plate>(eigen_matrix<double>(in[0]));
    const Eigen::MatrixXd u = plate->solve(eigen_matrix<double>(in[1]));
    const auto backward = [plate, u](const Tensors& g) {
      const Eigen::MatrixXd adjoint = plate->solve(eigen_matrix<double>(g[0]));
      return Tensors{from_eigen(-plate->sensitivity(adjoint, u)), from_eigen(adjoint)};
    };
    return CustomResult{{from_eigen(u)}, backward};
  })[0];
}

constexpr std::int64_t side = 24;
constexpr TensorOptions f64 = {.dtype = DType::float64};

/// A bell over the plate, whose sides run from 0 to 1.
Tensor bell(double y, double x, double width) {
  const Tensor at = linspace(0, 1, side, f64);
  return exp(-(square(at - y).unsqueeze(1) + square(at - x).unsqueeze(0)) / (2 * width * width));
}

Tensor roughness(const Tensor& field) {
  return mean(square(field.slice(0, 1) - field.slice(0, 0, -1))) +
         mean(square(field.slice(1, 1) - field.slice(1, 0, -1)));
}

int run() {
  gradcheck([](const Tensors& in) { return temperatures(in[0], in[1]); },
            {rand({3, 4}, f64) + 0.5, randn({12, 2}, f64)});
  fmt::print("The adjoint agrees with finite differences.\n");

  // Nine heaters, one at a time. A thermometer is in every third cell each way.
  Tensors heaters;
  for (const double y : {0.2, 0.5, 0.8}) {
    for (const double x : {0.2, 0.5, 0.8}) heaters.push_back(bell(y, x, 0.06).flatten());
  }
  const Tensor sources = stack(heaters, 1);
  const auto readings = [&](const Tensor& log_k) {
    return temperatures(exp(log_k), sources)
        .reshape({side, side, -1})
        .slice(0, 1, side, 3)
        .slice(1, 1, side, 3);
  };
  const Tensor truth = bell(0.3, 0.35, 0.13) - bell(0.7, 0.65, 0.15);
  const Tensor exact = readings(truth);
  const Tensor observed = exact + (0.005 * randn_like(exact));

  const Parameter log_k("log_k", zeros_like(truth));
  optim::Adam adam({log_k}, {.lr = 0.03});
  for (int step = 0; step <= 300; ++step) {
    Tape tape;
    const Tensor misfit = mse_loss(readings(log_k), observed);
    adam.step(tape.backward(misfit + (0.003 * roughness(log_k))));
    if (step % 100 == 0) fmt::print("step {:3}  misfit {:.2e}\n", step, misfit.item<double>());
  }

  const Tensor found = log_k.value();
  const double error = (eigen_matrix<double>(found) - eigen_matrix<double>(truth)).norm() /
                       eigen_matrix<double>(truth).norm();
  fmt::print("Relative error of the log conductivity: {:.3f}\n", error);
  return error < 0.15 ? 0 : 1;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
