// Chapter 7: tracing a function, and running its graph for many samples.

#include <stdexcept>

#include "mark.hpp"

using namespace spool;

namespace {

void lesson() {
  const Parameter w("w", ones({3}));
  const auto loss = [&](const Tensor& x) { return sum(tanh(x * w)); };
  fmt::print("{}\n\n", TracedGraph(grad(loss), {zeros({3})}));
  fmt::print("{}\n", TracedGraph(vmap(grad(loss)), {zeros({5, 3})}));
}

// Exercise: `matmul(a, b[i])` for every sample i of b [B, K, N], as one product of two matrices.
Tensor shared_times_each(const Tensor& a, const Tensor& b) {
  const Tensor product = matmul(a, b.reshape({b.size(1), -1}));
  return product.reshape({b.size(0), a.size(0), b.size(2)});
}

void checks() {
  const Tensor a = randn({2, 3}, course::f64);
  const Tensor b = randn({4, 3, 5}, course::f64);
  const Tensor expected = vmap([&](const Tensor& sample) { return matmul(a, sample); })(b);
  if (!allclose(shared_times_each(a, b), expected))
    throw std::runtime_error("the shape is right, but the samples are mixed up");
}

}  // namespace

int main() { return course::mark(lesson, checks); }
