#pragma once

// What the readers and writers of volumes share.

#include <any>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.hpp"
#include "vision/raster.hpp"

namespace spool::vision {

struct StatedFrame {
  Affine affine;    ///< What `fields` come to.
  std::any fields;  ///< Of a type that one format knows.
};

}  // namespace spool::vision

namespace spool::detail {

struct StoredVolume {
  vision::VolumeGrid grid;
  /// Its samples are [C, D, H, W], or undefined if only the header was read.
  Raster raster = {};
  /// The step between the values that scaled integers can have, or 0.
  double quantum = 0;
};

/// By its start, so that a damaged one is still known for what it is.
bool is_nifti(InputFile& file);
bool is_nrrd(InputFile& file);
bool is_stack(InputFile& file);

StoredVolume read_nifti(InputFile& file, bool with_samples);
StoredVolume read_nrrd(InputFile& file, bool with_samples);
StoredVolume read_stack(InputFile& file, bool with_samples);

/// The voxels are [C, D, H, W], contiguous and on the host, and the grid has their size.
void write_nifti(const std::string& path, const vision::Volume& volume);
void write_nrrd(const std::string& path, const vision::Volume& volume);
void write_stack(const std::string& path, const vision::Volume& volume);

/// Sets the grid's size. It refuses no voxels, and too many.
void set_size(vision::VolumeGrid& grid, const InputFile& file, const Shape& size,
              std::int64_t channels);
/// Gives the grid an affine that only scales, or no spacing if one of these is no length.
void set_spacing(vision::VolumeGrid& grid, const std::array<double, 3>& spacing);
/// Whether its numbers are finite, and its axes span space.
bool is_sound(const vision::Affine& affine);

template <class Fields>
void keep_frame(vision::VolumeGrid& grid, Fields fields) {
  grid.frame = std::make_shared<vision::StatedFrame>(grid.affine, std::move(fields));
}
/// Null unless the grid is from a file of this kind, and still has its affine.
template <class Fields>
const Fields* kept_frame(const vision::VolumeGrid& grid) {
  return grid.frame && grid.frame->affine == grid.affine
             ? std::any_cast<Fields>(&grid.frame->fields)
             : nullptr;
}

/// Writes the parts, end to end, as one gzip stream.
void write_gzipped(OutputFile& file, std::initializer_list<std::string_view> parts);
std::string_view bytes_of(const Tensor& contiguous);

}  // namespace spool::detail
