// Chapter 3 of the course, in docs/course/. It writes tape.html and tape.dot.

#include <fstream>

#include "mark.hpp"

namespace {

using namespace spool;

void lesson() {
  const Parameter w("w", tensor<float>({1, -1, 0.5, 2}, {2, 2}));
  const Parameter b("b", tensor<float>({0.5, -0.5}, {2}));
  const Tensor x = tensor<float>({1, 2, 0, -1, 0.5, 0}, {3, 2});

  Tape tape;
  const Tensor product = matmul(x, w);
  const Tensor h = product + b;
  const Tensor y = h + tanh(h);  // A fork: h is used twice.
  const Tensor loss = mean(y * y);

  fmt::print("{}\n", tape);
  std::ofstream("tape.html") << tape.to_html(loss,
                                             {.title = "A residual block", .show_source = true});
  std::ofstream("tape.dot") << tape.to_dot();

  const auto report = [](const EntryInfo& entry) {
    fmt::print("%{} {} gets {}\n", entry.index, entry.op, entry.gradient.shape());
  };
  fmt::print("{}\n", tape.backward(loss, {.on_entry = report})[b]);
}

// Exercise: be the sweep. `block` is y = h + tanh(h), with h = x w, as one op.
Tensor block(const Tensor& x, const Tensor& w) {
  return custom_op("block", {x, w}, [](const Tensors& in) {
    const Tensor h = matmul(in[0], in[1]);
    const Tensor t = tanh(h);
    const auto backward = [=, x = in[0], w = in[1]](const Tensors& g) {
      const Tensor& dh = g[0];
      return Tensors{matmul(dh, w.transpose(0, 1)), zeros_like(w)};
    };
    return CustomResult{{h + t}, backward};
  })[0];
}

void checks() { gradcheck(block, {randn({3, 2}, course::f64), randn({2, 4}, course::f64)}); }

}  // namespace

int main() { return course::mark(lesson, checks); }
