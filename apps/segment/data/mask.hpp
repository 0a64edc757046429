#pragma once

// From one mask's file to its regions.

#include "data/options.hpp"
#include "data/regions.hpp"

namespace spool::segment {

/// The pair's mask, in the size and orientation of its picture. It refuses one that may not be.
vision::Mask read_mask_of(const Pair& pair, const Picture& picture, const DataOptions& options);

struct MaskRegions {
  vision::MaskFormat format;
  std::vector<Region> regions;  ///< Not yet measured.
  Tensor places;                ///< uint8: each pixel's region.
};

/// Applies the rules for alpha, ignoring and thresholds.
MaskRegions regions_of(vision::Mask mask, const std::filesystem::path& path,
                       const DataOptions& options);

/// Refuses a mask whose values seem not to be classes, with what to do about that.
[[noreturn]] void refuse_values(const std::filesystem::path& file, const std::string& problem);

}  // namespace spool::segment
