// The public functions for volumes.

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/tape.hpp"
#include "spool/vision.hpp"
#include "vision/volumes/formats.hpp"

namespace spool::vision {

using namespace detail;

namespace {

StoredVolume stored_volume(const std::string& path, bool with_samples) {
  InputFile file(path);
  if (is_nrrd(file)) return read_nrrd(file, with_samples);
  if (is_stack(file)) return read_stack(file, with_samples);
  if (is_nifti(file)) return read_nifti(file, with_samples);
  if (is_image(path))
    file.refuse(
        "is an image, not a volume",
        is_tiff(file) ? "if its channels are slices, save it so, as with tifffile's axes ZYX" : "");
  file.refuse(file.size() == 0 ? "is empty" : "is not a NIfTI, a NRRD or a TIFF stack");
}

bool has_extension(std::string path, std::string_view extension) {
  for (char& c : path) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return path.ends_with(extension);
}

}  // namespace

std::array<double, 3> VolumeGrid::spacing() const {
  const auto& [a, b, c] = affine;
  return {std::hypot(a[0], b[0], c[0]), std::hypot(a[1], b[1], c[1]), std::hypot(a[2], b[2], c[2])};
}

bool is_volume(const std::string& path) {
  try {
    InputFile file(path);
    return is_nrrd(file) || is_stack(file) || is_nifti(file);
  } catch (const FileError&) {
    return false;
  }
}

Volume load_volume(const std::string& path, Location where) {
  const Call call("load_volume", where);
  const NoGrad unrecorded;
  auto [grid, raster, quantum] = stored_volume(path, true);
  return {std::move(raster.samples), std::move(grid), raster.is_color, raster.alpha, raster.bits,
          std::move(raster.comment)};
}

VolumeGrid read_volume_grid(const std::string& path, Location where) {
  const Call call("read_volume_grid", where);
  return stored_volume(path, false).grid;
}

Mask read_volume_mask(const std::string& path, Location where) {
  const Call call("read_volume_mask", where);
  const NoGrad unrecorded;
  auto [grid, raster, quantum] = stored_volume(path, true);
  // nibabel stretches floats over all of an integer type, so that 1 comes back as 1.004.
  if (quantum > 0 && quantum < 0.25) {
    const Tensor whole = round(raster.samples);
    raster.samples =
        spool::where(abs(raster.samples - whole) <= (0.51 * quantum) + (1e-6 * abs(whole)), whole,
                     raster.samples);
  }
  // Three channels that are not called colours may be a class each.
  if (raster.samples.size(0) == 3 && !raster.is_color && raster.samples.dtype() == DType::uint8)
    raster.samples = raster.samples.to(DType::int32);
  raster.samples = raster.samples.flatten(1, 2);
  Mask mask = mask_of(path, raster);
  for (Tensor* part : {&mask.values, &mask.alpha, &mask.valid}) {
    if (part->defined()) *part = part->reshape(grid.size);
  }
  return mask;
}

void write_volume(const std::string& path, const Volume& volume, Location where) {
  const Call call("write_volume", where);
  const NoGrad unrecorded;
  require_defined("voxels", volume.voxels);
  require_text(volume.comment);
  const Details shown = {{{"voxels", volume.voxels}}};
  Volume own = volume;
  Tensor& voxels = own.voxels;
  if (voxels.dim() == 3) voxels = voxels.unsqueeze(0);
  if (voxels.dim() != 4 || voxels.numel() == 0)
    fail<ShapeError>("voxels must be [D, H, W] or [C, D, H, W], and not empty", shown);
  own.grid.size = {voxels.size(1), voxels.size(2), voxels.size(3)};
  if (!volume.grid.size.empty() && volume.grid.size != own.grid.size)
    fail<ShapeError>(
        fmt::format("the grid has the size {}, but the voxels do not", volume.grid.size), shown);
  if (!is_sound(own.grid.affine) || !(own.grid.unit.value_or(1) > 0))
    fail<ValueError>(
        "the grid needs a finite affine of three independent axes, and a positive unit");
  voxels = voxels.to(Device::cpu()).contiguous();
  if (voxels.dtype() == DType::boolean) voxels = voxels.to(DType::uint8);
  if (element_size(voxels.dtype()) == 2) voxels = voxels.to(DType::float32);

  if (has_extension(path, ".nii") || has_extension(path, ".nii.gz")) {
    write_nifti(path, own);
  } else if (has_extension(path, ".nrrd")) {
    write_nrrd(path, own);
  } else if (has_extension(path, ".tif") || has_extension(path, ".tiff")) {
    if (has_extension(path, ".ome.tif") || has_extension(path, ".ome.tiff"))
      own.grid.format = VolumeFormat::ome;
    write_stack(path, own);
  } else {
    fail<ValueError>(
        fmt::format("{} does not end in .nii, .nii.gz, .nrrd, .tif or .tiff", one_line(path)));
  }
}

}  // namespace spool::vision
