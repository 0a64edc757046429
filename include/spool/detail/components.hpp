#pragma once

// What a shared core exports for Spool's own components. It is not for programs.

#include <cstdint>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

/// The number of elements. Refuses a negative size, or a count that no machine could hold.
std::int64_t checked_numel(const Shape& shape);

/// An uninitialised row-major tensor.
Tensor allocate(const Shape& shape, DType dtype, Device device);

/// A convolution's weight, laid out as the kernels of its device want it.
Tensor as_filters(const Tensor& weight);

/// Writes the values of a tensor whose op left that for later.
void follow_recipe(const Tensor& t);

}  // namespace spool::detail
#pragma GCC visibility pop
