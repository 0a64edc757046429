#pragma once

// Where a volume's voxels lie. Volumes are turned, with no resampling, so that x, y and z run as
// nearly as they can to the right, the front and the top. That order is called standard.

#include <optional>
#include <spool/vision.hpp>
#include <string>
#include <vector>

#include "model/grid.hpp"

namespace spool::segment {

/// The sides of a voxel in millimetres, with x first. It is empty if they are not known.
using Spacing = std::vector<double>;

constexpr const char* standard_orientation = "RAS";

/// How a file stores its voxels. Either part is empty if the file does not say.
struct Layout {
  static Layout of(const vision::VolumeGrid& grid);

  /// The spacing along the standard axes.
  [[nodiscard]] Spacing standard_spacing() const;

  std::string orientation = {};  ///< Where the file's x, y and z point, such as "LPS".
  Spacing spacing = {};
};

/// What the volumes of a training set said of their layouts.
struct Layouts {
  void add(const Layout& layout);
  /// A whole layout for the volume `name`. What no training volume said counts for nothing. What
  /// this one does not say is `usual`; it is refused if there is no such thing.
  [[nodiscard]] Layout completed(Layout own, const std::string& name) const;

  bool have_orientation = false;
  bool have_spacing = false;
  Layout usual = {};  ///< What all those that said it agreed on.
};

/// The standard axis that a letter of an orientation runs along.
std::size_t axis_of(char direction);
bool is_orientation(const std::string& text);
/// A host tensor [..., D, H, W] whose axes point as `from` says, with them pointing as `to` says.
Tensor reoriented(const Tensor& voxels, const std::string& from, const std::string& to);

/// The grid of a file that belongs with the one of `first`. ITK's programs write the qform that
/// they read, so one that has only the other's qform was made from it, and is on the very same
/// grid.
vision::VolumeGrid as_meant(const vision::VolumeGrid& first, const vision::VolumeGrid& own);

/// How two grids disagree, as in "has ... but ... has", or nothing if their voxels are in the same
/// places, in whatever order. What only one of them says is no disagreement.
std::optional<std::pair<std::string, std::string>> disagreement(const vision::VolumeGrid& a,
                                                                const vision::VolumeGrid& b);

constexpr double least_resampling = 0.01;

/// The size at which a volume has the spacing `to`, over the same extent. An axis of one voxel, or
/// that is within 1% of it, stays as it is.
Shape size_at(const Shape& size, const Spacing& from, const Spacing& to, const std::string& name);

/// "0.8x0.8x2.5"
std::string spacing_text(const Spacing& spacing);

}  // namespace spool::segment
