// Times what `vmap` is for, on one thread. peer/transforms.py is its twin.
//
//   transforms NAME SECONDS     NAME is mlp, cnn, jacobian or jacobian-loop

#include <cstdio>
#include <string>

#include "timing.hpp"
#include "workloads.hpp"

using namespace spool;

namespace {

double per_sample_gradients(const std::string& name, double seconds) {
  const benchmark::Workload workload = benchmark::make_workload(name);
  const nn::Layer& model = *workload.model;
  const auto gradients = vmap([&](const Tensor& x, const Tensor& y) {
    Tape tape({.training = false});
    return tape.grad(cross_entropy(model(x.unsqueeze(0)), y.unsqueeze(0)), model.parameters());
  });
  return benchmark::median_ms(seconds, [&] { return gradients(workload.input, workload.target); });
}

/// One sweep for each row.
Tensor jacobian_by_rows(const nn::Layer& net, const Tensor& input) {
  Tape tape({.training = false, .watch_parameters = false});
  const Tensor x = tape.watch(input);
  const Tensor y = net(x);
  const NoGrad unrecorded;
  Tensors rows = unbind(eye(y.numel()));
  for (Tensor& row : rows) row = tape.grad(y, x, {.seed = row});
  return stack(rows);
}

double jacobian_of_net(bool by_rows, double seconds) {
  const nn::Sequential net(nn::Linear(64, 128), nn::Tanh(), nn::Linear(128, 128), nn::Tanh(),
                           nn::Linear(128, 64));
  const Tensor x = randn({64});
  return benchmark::median_ms(
      seconds, [&] { return by_rows ? jacobian_by_rows(net, x) : jacobian(net, x); });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string name = argc == 3 ? argv[1] : "";
  const bool is_jacobian = name == "jacobian" || name == "jacobian-loop";
  if (!is_jacobian && name != "mlp" && name != "cnn") {
    std::fputs("usage: transforms mlp|cnn|jacobian|jacobian-loop SECONDS\n", stderr);
    return 2;
  }
  set_num_threads(1);
  const double seconds = std::strtod(argv[2], nullptr);
  std::printf("%.5f\n", is_jacobian ? jacobian_of_net(name != "jacobian", seconds)
                                    : per_sample_gradients(name, seconds));
}
