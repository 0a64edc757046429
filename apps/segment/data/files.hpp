#pragma once

// Walking through folders of images.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace spool::segment {

using Paths = std::vector<std::filesystem::path>;

/// Files that are not used, by the reason: "without a mask", for example.
using Leftovers = std::map<std::string, std::vector<std::filesystem::path>>;

/// What is in and below a folder, in the order of the paths.
struct Listing {
  /// A file with an image's name counts too, so that a damaged one is reported and not skipped.
  std::vector<std::filesystem::path> images;
  std::vector<std::filesystem::path> json;
  /// The `images` that link to another of them. Images may share a mask so, but count only once.
  std::set<std::filesystem::path> repeats;
};

/// Follows links, and enters each real folder once. Hidden files are passed over, and other strays
/// go to `skipped`. The folder `other` is left out, unless it is `folder` or holds it.
Listing list_files(const std::filesystem::path& folder, Leftovers& skipped,
                   const std::filesystem::path& other = {});

/// The files of each image in and below a folder, by its relative path without the extension or the
/// suffix of a channel; or those of one image, by its stem. It warns of other files.
std::map<std::string, Paths> find_images(const std::filesystem::path& place,
                                         const std::vector<std::string>& channel_files);

/// Whether `inner` is `outer`, or lies somewhere below it, really or by a link on its path.
bool is_within(const std::filesystem::path& inner, const std::filesystem::path& outer);

/// Prints what was left over, with at most `most` names for each reason.
void warn_of(const Leftovers& skipped, std::size_t most);

[[noreturn]] void refuse_no_images(const std::filesystem::path& folder);

}  // namespace spool::segment
