#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "spool/tensor.hpp"

namespace spool::detail {

/// An image's numbers as its file stores them.
struct Raster {
  Tensor samples;  ///< Contiguous [H, W, C] on the host: uint8, or int32 with 16 bits.
  int bits = 8;
  std::vector<std::int32_t> palette = {};  ///< If there is one, the samples are positions in it.
  std::string comment = {};
};

/// With `as_colors`, a palette is looked up, transparency becomes alpha, and levels of under 8 bits
/// are scaled up.
Raster decode_png(const std::string& path, bool as_colors);
void encode_png(const std::string& path, const Raster& raster);

}  // namespace spool::detail
