#pragma once

// Finding images and their masks, and pairing them by name.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/annotation.hpp"

namespace spool::segment {

/// What names have around the part that an image and its mask share. A suffix may include the
/// extension, and a prefix may start with a folder, as in "masks/". A side that has neither is
/// inferred from the names, if they do not pair as they are.
struct Affixes {
  std::string image_prefix;
  std::string image_suffix;
  std::string mask_prefix;
  std::string mask_suffix;
  /// What the stems of an image's files end in, if it has one for each channel.
  std::vector<std::string> channels = {};
  /// As for a model's suffixes, since other images may have their channels in one file.
  bool may_lack_channels = false;
};

struct Pair {
  std::filesystem::path image;
  std::filesystem::path mask;  ///< An image file, or the JSON file that `annotation` is from.
  std::filesystem::path name;  ///< The image's path below its folder.
  std::shared_ptr<const Annotation> annotation = nullptr;
  std::vector<std::filesystem::path> other_channels = {};
};

struct Pairing {
  std::vector<Pair> pairs;  ///< In the order of the images' paths, which decides what is held out.
  /// What was left over, by the reason: "without a mask", for example.
  std::map<std::string, std::vector<std::filesystem::path>> skipped;
  /// The flags that would pair the files in the same way, if affixes were found from the names.
  std::string inferred;
  std::vector<std::string> channels;  ///< As in `Affixes`, if the files have them.

  /// Prints what was left over, with at most `most` names for each reason.
  void warn(std::size_t most) const;
};

/// Refuses folders that give no pair, or that could be paired in several ways. `masks` is a folder
/// of masks or of LabelMe files, or a COCO file or its folder. The folders may be one, or one
/// inside the other.
Pairing pair_files(const std::filesystem::path& images, const std::filesystem::path& masks,
                   const Affixes& affixes);

}  // namespace spool::segment
