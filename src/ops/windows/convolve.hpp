#pragma once

#include <cstdint>

#include "ops/windows/window.hpp"

namespace spool::detail {

/// The convolution of a batch whose arguments have been checked. `size` is the output's, for each
/// axis.
Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias,
                const Sliding& sliding, std::int64_t groups, const Dims& size);
/// The same for its transpose.
Tensor convolve_transposed(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Sliding& sliding, std::int64_t groups, const Dims& size);

}  // namespace spool::detail
