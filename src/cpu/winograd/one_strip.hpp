#pragma once

// The last stage of a classifier has, for one image, a handful of tiles and millions of weights. To
// store those transformed, or to read them so, takes longer than to multiply by them. So here they
// are transformed in registers, and used at once.

#include "cpu/winograd/problem.hpp"

namespace spool::cpu::winograd {

/// As many tiles as leave registers for a row of planes of each.
constexpr int strip_tiles = (registers - 8) / input_size;

template <class T>
bool suits_one_strip(const Problem<T>& p, const Filters<T>& filters) {
  return p.tiling.count <= strip_tiles && filters.out_stride == 1 && p.y.channels % lanes<T> == 0;
}

/// Its arguments are those of `sweep_forward`.
template <class T>
void convolve_one_strip(const Problem<T>& p, const Filters<T>& filters, const Tensor& weight,
                        const T* bias);

}  // namespace spool::cpu::winograd
