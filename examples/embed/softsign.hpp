#pragma once

#include <spool/tensor.hpp>

/// x / (1 + |x|), of a float64 tensor on a GPU, by kernels of our own.
spool::Tensor softsign(const spool::Tensor& input);
