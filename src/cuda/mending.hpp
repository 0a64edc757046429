#pragma once

// Each makes again those elements of a library's product that are not finite. No tensor is empty.

#include "cuda/convolution.hpp"

namespace spool::cuda {

void mend_product(const Tensor& a, const Tensor& b, const Tensor& bias, bool absorbs,
                  const Tensor& out);

/// The weight's gradient is absorbing.
void mend_pass(const Pass& pass, const Tensor& bias);

}  // namespace spool::cuda
