#pragma once

// Products in which 0 times anything is 0, even NaN or an infinity. So it is in their gradients.

#include "spool/operand.hpp"

namespace spool::detail {

Tensor absorbing_multiply(const Operand& a, const Operand& b);
/// Of matrices, or of batches of them. It is beside `matmul`, and checks nothing.
Tensor absorbing_matmul(const Tensor& a, const Tensor& b);

}  // namespace spool::detail
