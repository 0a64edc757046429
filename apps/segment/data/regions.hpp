#pragma once

// What each value of one mask looks like.

#include <vector>

#include "model/picture.hpp"

namespace spool::segment {

/// All the pixels of one mask that have one value.
struct Region {
  std::int64_t value = 0;
  bool is_ignored = false;
  bool is_no_data = false;  ///< The file itself says that this value means nothing.
  std::uint8_t label = 0;   ///< Its class, once all masks are known.

  std::int64_t pixels = 0;
  std::int64_t solid = 0;           ///< How many are the corner of a 2x2 block of it, in a slice.
  std::int64_t blobs = 0;           ///< Its parts that do not touch, even at a corner.
  std::vector<double> center = {};  ///< Along each axis, from 0 to 1.
  /// Some of its pixels, evenly spread, by their offsets.
  std::vector<std::int64_t> anchors = {};
  std::vector<double> means = {};  ///< Of the picture's channels there. NaN for no data.
};

/// Fills in the measures of `regions`. `places` is uint8, and gives each pixel's region.
void measure_regions(const Tensor& places, const Picture& picture, std::vector<Region>& regions);

}  // namespace spool::segment
