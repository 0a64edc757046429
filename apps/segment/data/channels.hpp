#pragma once

// Images that have a file for each channel, told apart by what their stems end in.

#include "data/files.hpp"

namespace spool::segment {

/// Takes out of `files` those of every channel but the first, and returns them by their first
/// channel's file. It refuses an image that lacks one.
std::map<std::filesystem::path, Paths> take_other_channels(
    Paths& files, const std::vector<std::string>& suffixes);

/// `file`, and those beside it that are the other channels of its image.
Paths channels_beside(const std::filesystem::path& file, const std::vector<std::string>& suffixes);

/// "_0000" and so on, if the images are numbered as nnU-Net numbers channels, and the masks are
/// not. Otherwise none.
std::vector<std::string> numbered_channels(const Paths& images, const Paths& masks);

}  // namespace spool::segment
