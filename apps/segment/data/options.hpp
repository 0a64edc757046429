#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/pairing.hpp"
#include "model/classes.hpp"
#include "model/geometry.hpp"
#include "model/picture.hpp"

namespace spool::segment {

struct DataOptions {
  std::string images;  ///< With no folders, the data is synthetic.
  std::string masks;
  std::string val_images;  ///< With none, some of the others are held out.
  std::string val_masks;
  Affixes affixes;

  MaskRules rules;
  std::vector<std::string> names;  ///< Each is VALUE=NAME, or the names of the classes in order.
  bool all_values = false;
  std::string mask_orientation;  ///< "stored", "upright", or nothing.
  std::optional<Bands> bands;
  Spacing voxel_size;  ///< Of volumes that do not give their own.

  std::string split;  ///< "image", "folder", or nothing.
  std::int64_t folds = 5;
  std::optional<std::int64_t> fold;  ///< From 1. By default the last.

  /// The folder that holds the decoded images while the program runs.
  std::string cache;
  bool needs_plain_levels = false;

  // What a dataset.json says.
  std::map<std::int64_t, std::string> declared;  ///< Each mask value, with its name if it has one.
  std::vector<std::string> modalities;           ///< Of each channel.

  std::optional<Layouts> layouts;  ///< Once the files are known to be volumes.
};

}  // namespace spool::segment
