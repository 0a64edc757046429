// The twin of ../overhead.cpp, on libtorch.

#include <torch/torch.h>

#include <cstdio>

#include "../timing.hpp"

using torch::Tensor;

template <class Op>
void measure(const char* name, const Op& op) {
  constexpr int length = 1000;
  const Tensor one = torch::ones({1});
  const double ms = benchmark::median_ms(0.3, [&] {
    const Tensor w = one.detach().requires_grad_();
    Tensor y = w;
    for (int i = 0; i < length; ++i) y = op(y, w);
    y.backward();
  });
  std::printf("%s %.4f\n", name, 1000 * ms / length);
}

int main() {
  torch::set_num_threads(1);
  measure("add", [](const Tensor& y, const Tensor& w) { return y + w; });
  measure("mul", [](const Tensor& y, const Tensor& w) { return y * w; });
  measure("scale", [](const Tensor& y, const Tensor&) { return y * 1.001; });
  measure("tanh", [](const Tensor& y, const Tensor&) { return torch::tanh(y); });
  measure("sin", [](const Tensor& y, const Tensor&) { return torch::sin(y); });
}
