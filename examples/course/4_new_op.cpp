// Chapter 4 of the course, in docs/course/.

#include "mark.hpp"

namespace {

using namespace spool;

Tensor composed_mish(const Tensor& x) { return x * tanh(softplus(x)); }

void lesson() {
  Tape tape;
  const Tensor y = composed_mish(tape.watch(linspace(-2, 2, 5)));
  fmt::print("{}\n{}\n", y, tape);
}

// Exercise: the derivative of x tanh(softplus(x)), written in ops.
Tensor mish_slope(const Tensor& x) {
  const Tensor t = tanh(softplus(x));
  return t;
}

Tensor one_op_mish(const Tensor& x) {
  const auto f = [](const Tensors& in) {
    const auto backward = [x = in[0]](const Tensors& g) { return Tensors{g[0] * mish_slope(x)}; };
    return CustomResult{{composed_mish(in[0])}, backward};
  };
  return custom_op("mish", {x}, f, {.higher_order = true})[0];
}

void checks() {
  gradcheck(one_op_mish, randn({5}, {DType::float64, Device::best()}), {.order = 3});
}

}  // namespace

int main() { return course::mark(lesson, checks); }
