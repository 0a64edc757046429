#pragma once

// Finding images and masks, and pairing them by name.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace segment {

using Paths = std::vector<std::filesystem::path>;

struct Pair {
  std::filesystem::path image;
  std::filesystem::path mask;
};

struct Pairing {
  std::vector<Pair> pairs;  ///< In the order of the images' paths, which decides what is held out.
  /// What was left over, by the reason: "without a mask", for example.
  std::map<std::string, Paths> skipped;
  /// How the masks' names seem to go on after their images', if no pairs were found.
  std::string likely_suffix;

  /// Prints what was left over, with at most `most` names for each reason.
  void warn(std::size_t most) const;
};

/// Pairs each image with the mask whose path below its folder is the same, but for `suffix` and the
/// extension. The suffix may include the extension. The folders may be one, or one inside the
/// other.
Pairing pair_files(const std::filesystem::path& images, const std::filesystem::path& masks,
                   const std::string& suffix);

/// The images in and below `folder`, by their relative paths without the extension.
std::map<std::string, std::filesystem::path> find_images(const std::filesystem::path& folder);

/// Whether `inner` is `outer`, or lies somewhere below it.
bool is_within(const std::filesystem::path& inner, const std::filesystem::path& outer);

/// A path to print, with no character that a terminal would act on.
std::string shown(const std::filesystem::path& path);

}  // namespace segment
