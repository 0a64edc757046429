#pragma once

// From the files of one image or volume to its picture.

#include <filesystem>
#include <optional>
#include <vector>

#include "model/picture.hpp"

namespace spool::segment {

struct PictureReader {
  /// `files` is one, or one for each channel.
  [[nodiscard]] Picture picture(const std::vector<std::filesystem::path>& files) const;
  [[nodiscard]] Picture picture(vision::Volume volume, const std::string& name) const;

  /// What a volume's file says of its layout, or else the spacing that was given for it.
  [[nodiscard]] Layout stated(const vision::VolumeGrid& grid,
                              const std::filesystem::path& file) const;

  Bands bands = Bands::all;
  std::optional<Layouts> layouts = std::nullopt;  ///< With none, volumes are refused.
  Spacing voxel_size = {};                        ///< For volumes that do not give their own.
};

/// Tensors [..., D, H, W] on the grid `own`, in the order in which `picture` has its voxels. The
/// grids must agree.
Tensor in_order_of(const Picture::Placing& picture, const Tensor& voxels,
                   const vision::VolumeGrid& own);

/// A path without its extension, which for a gzipped NIfTI has two parts.
std::string stem_of(const std::string& path);

}  // namespace spool::segment
