#pragma once

// What the training images are like, as far as a plan depends on it.

#include "data/dataset.hpp"

namespace spool::segment {

struct ClassPrint {
  std::int64_t pixels = 0;
  double share = 0;  ///< Of the labelled pixels.
  /// The share of its pixels that are at an edge: about 2 over the width of its blobs.
  double edge = 0;
  double extent = 0;  ///< The side of a square or cube as large as the blob of a typical pixel.
  std::vector<std::pair<const Sample*, const Region*>> uses = {};
};

struct Fingerprint {
  explicit Fingerprint(const Dataset& data);

  std::vector<const Sample*> samples;
  Shape median_size;
  std::int64_t pixels = 0;
  std::int64_t labelled = 0;
  std::vector<ClassPrint> classes;
  std::size_t background = 0;  ///< The commonest class.
};

/// Each channel's level over the whole set.
std::vector<Level> set_levels(const std::vector<const Sample*>& samples, std::int64_t channels);

/// How the classes' mean colours, image by image, lie once the images are scaled.
struct Separation {
  double confused = 0;  ///< The share that is nearer to another class's than to their own.
  double spread = 0;    ///< Their deviation around their own class's, in a channel.
};
Separation separation_under(const Input& input, const Fingerprint& print);

}  // namespace spool::segment
