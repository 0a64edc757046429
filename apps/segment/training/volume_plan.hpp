#pragma once

// The parts of a plan that follow from the shape of a voxel.

#include "training/plan.hpp"

namespace spool::segment {

struct ChosenSpacing {
  Spacing spacing;  ///< Empty for images.
  std::string reason;
};

/// `print` is of the volumes as they were read.
ChosenSpacing choose_spacing(const Fingerprint& print, const Choices& given, const Start& start,
                             double effort);

/// Sets the patch, the batch, the depth, and which levels halve each axis, for `plan`'s spacing.
void shape_for_volumes(Plan& plan, const Fingerprint& print, const Choices& given,
                       const Start& start, double effort);

}  // namespace spool::segment
