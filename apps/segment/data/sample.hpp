#pragma once

// One image with its mask: what is known of it, and where its pixels are kept.

#include "data/options.hpp"
#include "data/regions.hpp"
#include "data/store.hpp"

namespace spool::segment {

struct Sample {
  /// Whether every pixel of the picture is the same.
  [[nodiscard]] bool is_blank() const;
  /// The pixels of a box, with their classes in place of their places.
  [[nodiscard]] Store::Window read(const Store& store, const Box& box, const Scaler& by) const;

  Pair pair;
  bool is_held_out = false;

  Shape size = {};
  Spacing spacing = {};             ///< A volume's, along the standard axes.
  std::int64_t resampled_from = 0;  ///< Its own count of voxels, if it is now at another spacing.
  Channels channels = {};
  Levels levels = {};
  std::uint64_t picture_hash = 0;  ///< Of its values, however the file holds them.
  Scaler scaler = {};              ///< For the model, once there is one.

  vision::MaskFormat format = {};
  std::uint64_t mask_hash = 0;  ///< Of which pixels are in which region.
  std::vector<Region> regions = {};

  Store::Entry entry = {};
};

/// Reads both files. With no store, their pixels are not kept.
void read_sample(Sample& sample, const DataOptions& options, Store* store);
/// The same from memory.
void take_sample(Sample& sample, const Picture& picture, vision::Mask mask,
                 const DataOptions& options, Store* store);

}  // namespace spool::segment
