#pragma once

// The last stage of a classifier has, for one image, a handful of tiles and millions of weights. To
// store those transformed, or to read them so, takes longer than to multiply by them. So here they
// are transformed in registers, and used at once.

#include "cpu/winograd/winograd_tiles.hpp"

namespace spool::cpu::winograd {

/// As many tiles as leave registers for a row of planes of each.
constexpr int strip_tiles = (registers - 8) / input_size;

template <class T>
bool suits_one_strip(std::int64_t tiles, const Filters<T>& filters, std::int64_t outs) {
  return tiles <= strip_tiles && filters.out_stride == 1 && outs % lanes<T> == 0;
}

/// Like `Passes::convolve`.
template <class T>
[[nodiscard]] bool convolve_one_strip(const JoinedImages<T>& x, const Filters<T>& filters,
                                      const T* bias, Pair padding, const Tiling& tiling,
                                      const JoinedImages<T>& y, const Tensor& weight);

}  // namespace spool::cpu::winograd
