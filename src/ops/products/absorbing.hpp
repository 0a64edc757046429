#pragma once

#include "spool/tensor.hpp"

namespace spool::detail {

/// A product of matrices, or of batches of them, in which 0 times anything is 0: even NaN or an
/// infinity. It is beside `matmul`, and checks nothing.
Tensor absorbing_matmul(const Tensor& a, const Tensor& b);

}  // namespace spool::detail
