// TIFF stacks: a page for each slice of each channel.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "spool/ops/reduction.hpp"
#include "vision/tiff.hpp"
#include "vision/units.hpp"
#include "vision/volumes/formats.hpp"

namespace spool::detail {
namespace {

using vision::VolumeFormat;

/// The lengths of a stack's two axes, and their order.
struct StackAxes {
  StackAxes(const InputFile& file, const TiffPlanes& planes, std::int64_t count) : depth(count) {
    std::vector<TiffAxis> axes = planes.axes;
    std::erase_if(axes, [](const TiffAxis& axis) { return axis.length == 1; });
    if (planes.axes.empty()) return;
    double described = 1;
    for (const TiffAxis& axis : axes) described *= static_cast<double>(axis.length);
    if (described != static_cast<double>(count))
      file.refuse(fmt::format("has {} pages, but describes a volume of {}", count, described),
                  "save one whole volume in each file");
    const auto across = std::ranges::find(axes, 'C', &TiffAxis::name);
    if (axes.size() > (across != axes.end() ? 2U : 1U)) {
      file.refuse("has pages along two axes that it does not call channels, such as depth and time",
                  "save each time as a file of its own, or name its axes as ZCYX");
    }
    if (across == axes.end()) return;
    channels = across->length;
    depth = count / channels;
    are_interleaved = across == axes.begin();
  }

  std::int64_t depth;
  std::int64_t channels = 1;
  bool are_interleaved = false;  ///< The channels of a slice are together.
};

struct StackFrame {
  vision::Placement placement;
  std::array<double, 3> spacing;  ///< Even if only some of it is known.
};

std::string imagej_description(const vision::VolumeGrid& grid, std::int64_t channels) {
  std::string text = fmt::format("ImageJ=1.11a\nimages={}\n", channels * grid.size[0]);
  if (channels > 1) text += fmt::format("channels={}\nhyperstack=true\nmode=grayscale\n", channels);
  text += fmt::format("slices={}\n", grid.size[0]);
  if (!grid.has_spacing) return text;
  const std::string_view unit = name_of_unit(grid.unit);
  text += fmt::format("unit={}\nspacing={}\n", unit.empty() ? "pixel" : unit, grid.spacing()[2]);
  for (std::size_t i = 0; i < 3 && !grid.has_orientation; ++i) {
    if (const double at = grid.affine.at(i)[3]; at != 0)
      text += fmt::format("{}origin={}\n", "xyz"[i], -at / grid.spacing().at(i));
  }
  return text;
}

std::string ome_description(const vision::VolumeGrid& grid, const Raster& page,
                            std::int64_t channels) {
  const std::int64_t bands = page.is_color ? 3 : 1;
  std::string sizes;
  const std::string_view name = name_of_unit(grid.unit);
  const std::string_view unit = name == "um" ? "\xc2\xb5m" : (name.empty() ? "mm" : name);
  const auto* const kept = kept_frame<StackFrame>(grid);
  for (std::size_t i = 0; i < 3; ++i) {
    const double side =
        grid.has_spacing ? grid.spacing().at(i) : (kept != nullptr ? kept->spacing.at(i) : 0);
    if (side > 0)
      sizes +=
          fmt::format(R"( PhysicalSize{0}="{1}" PhysicalSize{0}Unit="{2}")", "XYZ"[i], side, unit);
  }
  std::string parts;
  for (std::int64_t c = 0; c < channels; ++c)
    parts += fmt::format(R"(<Channel ID="Channel:0:{}" SamplesPerPixel="{}"/>)", c, bands);
  const std::string type = is_floating_point(page.samples.dtype())
                               ? (page.bits == 32 ? "float" : "double")
                               : fmt::format("{}int{}", page.is_signed ? "" : "u", page.bits);
  return fmt::format(
      R"(<?xml version="1.0" encoding="UTF-8"?><OME xmlns="http://www.openmicroscopy.org/Schemas/)"
      R"(OME/2016-06"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="{}" )"
      R"(SizeX="{}" SizeY="{}" SizeZ="{}" SizeC="{}" SizeT="1"{}>{}<TiffData IFD="0" )"
      R"(PlaneCount="{}"/></Pixels></Image></OME>)",
      type, grid.size[2], grid.size[1], grid.size[0], channels * bands, sizes, parts,
      channels * grid.size[0]);
}

}  // namespace

bool is_stack(InputFile& file) { return is_tiff(file) && has_stack(Tiff(file)); }

StoredVolume read_stack(InputFile& file, bool with_samples) {
  const Tiff tiff(file);
  const auto [layout, planes] = find_stack(tiff);
  const StackAxes axes(file, planes, std::ssize(layout.pages) * layout.planes_per_page);
  const std::int64_t bands = tiff.bands();
  StoredVolume volume = {{.unit = planes.unit, .format = planes.format}, describe_samples(tiff)};
  vision::VolumeGrid& grid = volume.grid;
  set_size(grid, file, {axes.depth, tiff.height(), tiff.width()}, axes.channels * bands);
  set_spacing(grid, planes.spacing);
  for (std::size_t i = 0; i < 3 && std::isfinite(planes.origin.at(i)); ++i)
    grid.affine.at(i)[3] -= planes.origin.at(i) * grid.affine.at(i).at(i);
  keep_frame(grid, StackFrame{*volume.raster.placement, planes.spacing});

  // The samples are measurements, which a palette or white for 0 only shows in some way.
  const int photometric = tiff.photometric();
  if (photometric > PHOTOMETRIC_PALETTE && photometric != PHOTOMETRIC_YCBCR)
    file.refuse("is a stack in a colour space that is not read", "save it as grey or RGB");
  volume.raster.is_color = bands >= 3 && photometric >= PHOTOMETRIC_RGB && axes.channels == 1;
  if (axes.channels == 1) volume.raster.alpha = alpha_band(tiff);
  volume.raster.comment = tiff.text(TIFFTAG_DOCUMENTNAME);
  if (!with_samples) return volume;

  const Tensor pages = read_samples(tiff, file, layout, 0);
  const std::int64_t area = grid.size[1] * grid.size[2];
  const Tensor by_channel =
      axes.are_interleaved
          ? pages.reshape({axes.depth, axes.channels, bands, area}).permute({1, 2, 0, 3})
          : pages.reshape({axes.channels, axes.depth, bands, area}).transpose(1, 2);
  volume.raster.samples =
      by_channel.contiguous().reshape({-1, grid.size[0], grid.size[1], grid.size[2]});
  return volume;
}

void write_stack(const std::string& path, const vision::Volume& volume) {
  vision::VolumeGrid grid = volume.grid;
  const Tensor& voxels = volume.voxels;
  Raster page = {
      .samples = voxels.select(1, 0),
      .bits = static_cast<int>(8 * element_size(voxels.dtype())),
      .is_signed = voxels.dtype() != DType::uint8,
      .is_color = volume.is_color && voxels.size(0) == 3 && voxels.dtype() == DType::uint8};
  // ImageJ has no other integers.
  if (voxels.dtype() == DType::int32 && amin(voxels).item<std::int64_t>() >= 0 &&
      amax(voxels).item<std::int64_t>() <= UINT16_MAX) {
    page.bits = 16;
    page.is_signed = false;
  }
  const auto* const kept = kept_frame<StackFrame>(grid);
  vision::Placement placement = kept != nullptr ? kept->placement : vision::Placement();
  if (grid.unit && name_of_unit(grid.unit).empty()) {
    for (auto& row : grid.affine) std::ranges::for_each(row, [&](double& n) { n *= *grid.unit; });
    grid.unit = 1;
  }
  if (kept == nullptr && grid.has_spacing) {
    placement.x_resolution = static_cast<float>(1 / grid.spacing()[0]);
    placement.y_resolution = static_cast<float>(1 / grid.spacing()[1]);
    placement.resolution_unit = RESUNIT_NONE;
  }
  page.placement = std::make_shared<vision::Placement>(std::move(placement));

  const std::int64_t channels = page.is_color ? 1 : voxels.size(0);
  if (grid.format == VolumeFormat::ome) {
    page.comment = ome_description(grid, page, channels);
  } else if (grid.format != VolumeFormat::tiff || grid.has_spacing || channels > 1) {
    page.comment = imagej_description(grid, channels);
  }
  std::vector<Tensor> pages;
  pages.reserve(grid.size[0] * channels);
  for (std::int64_t z = 0; z < grid.size[0]; ++z) {
    for (std::int64_t c = 0; c < channels; ++c)
      pages.push_back(page.is_color ? voxels.select(1, z) : voxels.select(1, z).slice(0, c, c + 1));
  }
  write_whole(path, stack_bytes(std::move(page), pages, volume.comment));
}

}  // namespace spool::detail
