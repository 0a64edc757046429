// Chapter 5 of the course, in docs/course/.

#include "mark.hpp"

namespace {

using namespace spool;

void derivatives() {
  Tape tape;
  const Tensor x = tape.watch(full({}, 2.0));
  Tensor y = x * x * x;
  for (int order = 0; order <= 3; ++order) {
    fmt::print("derivative {} is {:2}, with {:2} entries\n", order, y.item<double>(), tape.size());
    y = tape.grad(y, x);
  }
}

Tensor eight_layers(Tensor x) {
  for (int layer = 0; layer < 8; ++layer) x = tanh(std::move(x));
  return x;
}

/// The peak memory of a step through 64 layers whose outputs take 1 MiB each.
std::size_t peak_mib(bool with_checkpoints) {
  meta::reset_peak_memory_stats();
  Tape tape;
  Tensor x = tape.watch(zeros({512, 512}, {.device = Device::meta()}));
  for (int stage = 0; stage < 8; ++stage)
    x = with_checkpoints ? checkpoint(eight_layers, x) : eight_layers(x);
  const Gradients gradients = tape.backward(sum(x));
  return meta::memory_stats().peak_bytes >> 20;
}

void lesson() {
  derivatives();
  fmt::print("peak: {} MiB plain, {} MiB with checkpoints\n", peak_mib(false), peak_mib(true));
}

// Exercise: the first derivative is right, and the second is not.
Tensor gaussian(const Tensor& x) {
  const auto f = [](const Tensors& in) {
    const Tensor y = exp(-square(in[0]));
    const auto backward = [x = in[0], y](const Tensors& g) {
      const Tensor slope = -2 * x * y.detach();
      return Tensors{g[0] * slope};
    };
    return CustomResult{{y}, backward};
  };
  return custom_op("gaussian", {x}, f, {.higher_order = true})[0];
}

void checks() {
  const Tensor x = randn({4}, course::f64);
  gradcheck(gaussian, x, {.order = 2});
  gradcheck([](const Tensor& v) { return checkpoint(gaussian, v); }, x, {.order = 2});
}

}  // namespace

int main() { return course::mark(lesson, checks); }
