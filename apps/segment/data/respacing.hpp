#pragma once

#include "data/dataset.hpp"

namespace spool::segment {

/// The set with its volumes at one spacing, in the same store. Their levels stay those of their own
/// voxels, by which prediction scales them. A set of images is copied as it is.
Dataset respaced(const Dataset& data, const Spacing& spacing);

}  // namespace spool::segment
