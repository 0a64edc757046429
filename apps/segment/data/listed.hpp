#pragma once

// Finding the images that a COCO file lists.

#include <filesystem>
#include <optional>
#include <vector>

#include "data/annotation.hpp"
#include "data/names.hpp"

namespace spool::segment {

/// For each of the images in `folder`, its entry in `file`, which was read from `path`. An entry
/// names an image by a path from the file's own folder or from `folder`, or else by a unique name.
std::vector<std::optional<std::size_t>> find_listed(const AnnotationFile& file,
                                                    const std::filesystem::path& path,
                                                    const std::vector<Name>& images,
                                                    const std::filesystem::path& folder);

}  // namespace spool::segment
