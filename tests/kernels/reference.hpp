#pragma once

// Each kernel's definition as the plainest loops, in double.

#include "support.hpp"

namespace reference {

struct Convolved {
  Tensor y, dx, dw;
};

/// The convolution, and its gradients when `g` is that of `y`.
Convolved conv2d(const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& g,
                 const ConvOptions& options);

struct Pooled {
  Reals y, dx;
};

Pooled max_pool2d(const Tensor& x, const Tensor& g, const Dims& kernel,
                  const MaxPoolOptions& options);

Reals matmul(const Tensor& a, const Tensor& b);

/// The values that go into each result of a reduction over the dims whose bits are set in `dims`.
std::vector<Reals> groups(const Tensor& x, unsigned dims);

}  // namespace reference
