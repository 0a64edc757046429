// Chapter 2 of the course, in docs/course/.

#include "mark.hpp"

namespace {

using namespace spool;

void show(const char* name, const Tensor& t) {
  fmt::print("{:22}shape {}, strides {}\n", name, t.shape(), t.strides());
}

void lesson() {
  const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor row = tensor<float>({10, 20, 30}, {3});
  show("x", x);
  show("x.transpose(0, 1)", x.transpose(0, 1));
  show("x.slice(1, 0, 3, 2)", x.slice(1, 0, 3, 2));
  show("row.expand({2, 3})", row.expand({2, 3}));

  Tape tape;
  const Tensor scale = tape.watch(row);
  fmt::print("{:.0f}\n", tape.backward(sum(x * scale))[scale]);
}

// Exercise: `g` is the gradient of an operand after it was broadcast. Give that of the operand
// itself, which has this shape.
Tensor sum_to(Tensor g, const Shape& shape) { return zeros(shape, {.dtype = g.dtype()}); }

Tensor multiply(const Tensor& a, const Tensor& b) {
  return custom_op("multiply", {a, b}, [](const Tensors& in) {
    const auto backward = [a = in[0], b = in[1]](const Tensors& g) {
      return Tensors{sum_to(g[0] * b, a.shape()), sum_to(g[0] * a, b.shape())};
    };
    return CustomResult{{in[0] * in[1]}, backward};
  })[0];
}

void checks() {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{2, 3}, {2, 3}}, {{2, 3}, {3}}, {{2, 1}, {1, 3}}, {{2, 3, 4}, {3, 1}}, {{}, {2, 2}}};
  for (const auto& [a, b] : cases)
    gradcheck(multiply, {randn(a, course::f64), randn(b, course::f64)});
}

}  // namespace

int main() { return course::mark(lesson, checks); }
