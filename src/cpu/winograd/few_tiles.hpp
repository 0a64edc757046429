// Where the filters outweigh the images, a few tiles are transformed once, and chunks of the
// filters stream past them. The filters have one tap along the depth.

#pragma once

#include "cpu/winograd/problem.hpp"

namespace spool::cpu::winograd {

/// Its arguments are those of `sweep_forward`.
template <class T>
void convolve_by_chunks(const Problem<T>& whole, const Filters<T>& filters, const Tensor& weight,
                        const T* bias);

/// `gradient` has no gaps.
template <class T>
void gradient_by_chunks(const Problem<T>& whole, const Filters<T>& gradient);

}  // namespace spool::cpu::winograd
