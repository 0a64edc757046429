#pragma once

// Volume files, in the optional library `spool::vision`. NIfTI, NRRD and TIFF stacks are recognised
// by their content. One that is damaged or cut short throws `FileError`.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "spool/tensor.hpp"
#include "spool/vision/images.hpp"

#pragma GCC visibility push(default)
namespace spool::vision {

/// The kinds of volume file.
enum class VolumeFormat : std::uint8_t {
  nifti1,  ///< NIfTI-1, gzipped or not.
  nifti2,  ///< NIfTI-2, likewise.
  nrrd,    ///< NRRD.
  tiff,    ///< A TIFF of several pages, with no spacing.
  imagej,  ///< A TIFF stack as ImageJ describes it.
  ome      ///< An OME-TIFF.
};

/// From a voxel's (x, y, z, 1) to its centre's place: right, anterior and superior, as NIfTI has
/// it. Here x counts along a tensor's last dim, which is a file's first axis.
using Affine = std::array<std::array<double, 4>, 3>;

/// How one file stated its affine: NIfTI's two forms, NRRD's space, or a TIFF's tags.
struct StatedFrame;

/// Where a volume's voxels lie.
struct VolumeGrid {
  Shape size = {};  ///< [D, H, W]
  /// With no orientation, it only scales and shifts. With no spacing either, it scales by 1.
  Affine affine = {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};
  bool has_spacing = true;      ///< Whether the file says how large a voxel is.
  bool has_orientation = true;  ///< Whether it says which way the axes point.
  /// The affine's unit in millimetres, if the file names one.
  std::optional<double> unit = std::nullopt;
  /// The file's, which also chooses among those that a name's extension leaves open.
  VolumeFormat format = VolumeFormat::nifti1;
  /// A NIfTI's qform, if its sform is the affine. ITK's programs may go by this instead.
  std::optional<Affine> qform = std::nullopt;
  /// Written again, as long as `affine` is what it was.
  std::shared_ptr<const StatedFrame> frame = nullptr;

  /// The distance between voxels along x, y and z, in the affine's unit.
  [[nodiscard]] std::array<double, 3> spacing() const;
};

/// A volume, and what its file says of it.
struct Volume {
  /// [C, D, H, W] on the host, in the file's own order of axes: uint8, int32 for 16 or 32 bits,
  /// int64, or floats. Values that a NIfTI scales are floats.
  Tensor voxels;
  VolumeGrid grid = {};   ///< Where they lie.
  bool is_color = false;  ///< Whether the first three channels are red, green and blue.
  /// The channel that the file calls alpha.
  std::optional<std::int64_t> alpha = std::nullopt;
  int bits = 16;             ///< Of a sample in the file.
  std::string comment = {};  ///< NIfTI's `descrip`, NRRD's `content`, or a TIFF's document name.
};

/// Whether a file can be opened, and is a NIfTI, a NRRD or a TIFF stack.
[[nodiscard]] bool is_volume(const std::string& path);

/// A NIfTI's fourth axis, a NRRD's axis that is not in space, and a stack's channels are C.
[[nodiscard]] Volume load_volume(const std::string& path, Location where = Location::current());

/// The grid that `load_volume` would give, from the header alone.
[[nodiscard]] VolumeGrid read_volume_grid(const std::string& path,
                                          Location where = Location::current());

/// `read_mask` for a volume: its tensors are [D, H, W].
[[nodiscard]] Mask read_volume_mask(const std::string& path, Location where = Location::current());

/// Writes the voxels, [D, H, W] or [C, D, H, W], with their grid and comment. The name ends in
/// `.nii`, `.nii.gz`, `.nrrd`, `.tif` or `.tiff`. A grid with a size must have the voxels'. If it
/// fails, any file that was at `path` is still whole.
void write_volume(const std::string& path, const Volume& volume,
                  Location where = Location::current());

}  // namespace spool::vision
#pragma GCC visibility pop
