#pragma once

// How bright a picture is, and how much it varies. export/traced_levels.cpp has this in ops.

#include <vector>

#include "model/picture.hpp"

namespace spool::segment {

/// Levels are from at most so many pixels. The stride scatters them.
constexpr std::int64_t most_readings = 1 << 15;
constexpr std::int64_t reading_stride = 40503;

struct Level {
  double mean = 0;
  double deviation = 0;
  double median = 0;
  double low = 0;   ///< The least of the values that count.
  double high = 0;  ///< The greatest.
  bool has_data = false;
  // These leave out nothing.
  double least = 0;
  double upper = 0;      ///< The 95th percentile.
  bool has_air = false;  ///< Whether many values are about -1000, as air's are in CT.
};

struct Levels {
  /// These leave out what would swamp the rest: no data, a channel's least and greatest value,
  /// which are those of borders and saturation, a frame that is nearly black, hot pixels, and
  /// values that are far from all others.
  std::vector<Level> channels;
  Level color;  ///< The same for the first three channels together, or the only one.
  Level plain;  ///< The mean and deviation of all the data, if they were asked for.
};

/// The level of several sets of values taken together, but for its median.
Level pooled(std::span<const Level> parts);

Levels measure(const Picture& picture, bool with_plain);

}  // namespace spool::segment
