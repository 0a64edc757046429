// What a recorded op on one-element tensors costs, forward and backward. peer/overhead.cpp is its
// twin. Each line of output is an op and its microseconds.

#include <cstdio>
#include <spool/spool.hpp>

#include "timing.hpp"

using namespace spool;

namespace {

template <class Op>
void measure(const char* name, const Op& op) {
  constexpr int length = 1000;
  const Tensor one = ones({1});
  const double ms = benchmark::median_ms(0.3, [&] {
    Tape tape;
    const Tensor w = tape.watch(one);
    Tensor y = w;
    for (int i = 0; i < length; ++i) y = op(y, w);
    const Gradients gradients = tape.backward(y);
  });
  std::printf("%s %.4f\n", name, 1000 * ms / length);
}

}  // namespace

int main() {
  set_num_threads(1);
  measure("add", [](const Tensor& y, const Tensor& w) { return y + w; });
  measure("mul", [](const Tensor& y, const Tensor& w) { return y * w; });
  measure("scale", [](const Tensor& y, const Tensor&) { return y * 1.001; });
  measure("tanh", [](const Tensor& y, const Tensor&) { return tanh(y); });
  measure("sin", [](const Tensor& y, const Tensor&) { return sin(y); });
}
