// NRRD: which of its axes are in space, and where. Teem, its own library, is not used, since that
// keeps its errors in global state and refuses headers that pynrrd writes.

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/fail.hpp"
#include "vision/units.hpp"
#include "vision/volumes/formats.hpp"
#include "vision/volumes/nrrd_samples.hpp"

namespace spool::detail {
namespace {

/// The field `space`, which may be empty.
struct NrrdSpace {
  /// What takes its coordinates to an affine's, and back. One that names no anatomy is taken as
  /// left-posterior-superior, as ITK and 3D Slicer take it.
  [[nodiscard]] std::array<double, 3> signs() const {
    if (name.starts_with("ra") || name.starts_with("right-anterior")) return {1, 1, 1};
    if (name.starts_with("la") || name.starts_with("left-anterior")) return {-1, 1, 1};
    return {-1, -1, 1};
  }

  std::string name;
};

/// The axis of the channels, or the count of axes if none is.
std::size_t channel_axis(const NrrdHeader& header, std::size_t axes) {
  const std::vector<std::string> directions = header.words("spacedirections");
  const std::vector<std::string> kinds = header.words("kinds");
  const std::vector<std::string> spacings = header.words("spacings");
  for (const auto* words : {&directions, &kinds, &spacings}) {
    if (!words->empty() && words->size() != axes)
      header.file.refuse("is damaged: its header's fields differ in their number of axes");
  }
  std::vector<std::size_t> found;
  for (std::size_t a = 0; a < axes; ++a) {
    const bool is_other_kind = !kinds.empty() && kinds[a] != "domain" && kinds[a] != "space" &&
                               kinds[a] != "???" && kinds[a] != "none";
    if (directions.empty()
            ? is_other_kind || (axes == 4 && !spacings.empty() && spacings[a] == "nan")
            : directions[a] == "none" || directions[a].starts_with("(nan"))
      found.push_back(a);
  }
  const std::size_t in_space = axes - found.size();
  if (found.size() > 1 || in_space < 2 || in_space > 3) {
    header.file.refuse(fmt::format("has {} axes, and does not say that two or three are in space "
                                   "and at most one is not",
                                   axes),
                       R"(give the axis of its channels the kind "list", or the direction "none")");
  }
  return found.empty() ? axes : found[0];
}

/// `axes` are those in space.
void place_nrrd(vision::VolumeGrid& grid, const NrrdHeader& header,
                const std::vector<std::size_t>& axes) {
  const std::vector<std::string> directions = header.words("spacedirections");
  const std::vector<std::string> units = header.words(directions.empty() ? "units" : "spaceunits");
  if (units.size() > axes[0]) grid.unit = unit_named(units[axes[0]]);
  if (directions.empty()) {
    const std::vector<double> given = header.numbers(header.text("spacings"));
    std::array<double, 3> spacing = {0, 0, 1};
    for (std::size_t i = 0; i < axes.size() && axes[i] < given.size(); ++i)
      spacing.at(i) = std::abs(given[axes[i]]);
    set_spacing(grid, spacing);
    return;
  }
  const NrrdSpace space = {header.phrase("space")};
  const auto set_column = [&](std::size_t column, const std::string& text) {
    const std::vector<double> vector = header.numbers(text);
    for (std::size_t i = 0; i < 3; ++i)
      grid.affine.at(i).at(column) = i < vector.size() ? vector[i] * space.signs().at(i) : 0;
  };
  for (std::size_t i = 0; i < axes.size(); ++i) set_column(i, directions[axes[i]]);
  set_column(3, header.text("spaceorigin"));
  for (std::size_t i = 0; axes.size() == 2 && i < 3; ++i) {
    // A single slice gets its normal as a third axis.
    const auto& a = grid.affine.at((i + 1) % 3);
    const auto& b = grid.affine.at((i + 2) % 3);
    grid.affine.at(i)[2] = (a[0] * b[1]) - (a[1] * b[0]);
  }
  if (!is_sound(grid.affine))
    header.file.refuse("is damaged: its directions are not finite, or not independent");
  keep_frame(grid, space);
}

std::string placing_fields(const vision::VolumeGrid& grid, bool has_channels) {
  // ITK takes a space's numbers for millimetres, whatever the unit.
  const auto* const kept = kept_frame<NrrdSpace>(grid);
  const std::string_view unit =
      grid.has_orientation && kept == nullptr ? "" : name_of_unit(grid.unit);
  const double scale = unit.empty() ? grid.unit.value_or(1) : 1;
  const std::string units = fmt::format(R"("{0}" "{0}" "{0}")", unit.empty() ? "mm" : unit);
  if (!grid.has_spacing) return "";
  if (!grid.has_orientation) {
    const auto [x, y, z] = grid.spacing();
    return fmt::format("spacings: {} {} {}{}\n", x * scale, y * scale, z * scale,
                       has_channels ? " nan" : "") +
           (grid.unit ? "units: " + units + (has_channels ? " \"\"\n" : "\n") : "");
  }
  const NrrdSpace space =
      kept != nullptr && !kept->name.ends_with('t') && !kept->name.ends_with("time")
          ? *kept
          : NrrdSpace{"left-posterior-superior"};
  const auto column = [&](std::size_t c) {
    std::array<double, 3> vector = space.signs();
    for (std::size_t i = 0; i < 3; ++i)
      vector.at(i) = (vector.at(i) * scale * grid.affine.at(i).at(c)) + 0.0;
    return fmt::format("({})", fmt::join(vector, ","));
  };
  return fmt::format("{}\nspace directions: {} {} {}{}\nspace origin: {}\n{}",
                     space.name.empty() ? "space dimension: 3" : "space: " + space.name, column(0),
                     column(1), column(2), has_channels ? " none" : "", column(3),
                     grid.unit ? "space units: " + units + "\n" : "");
}

}  // namespace

bool is_nrrd(InputFile& file) {
  std::string start(std::min<std::uint64_t>(file.size(), 7), '\0');
  file.seek(0);
  file.read(start.data(), start.size());
  return start == "NRRD000";
}

StoredVolume read_nrrd(InputFile& file, bool with_samples) {
  const NrrdHeader header(file);
  const std::vector<std::int64_t> sizes = header.counts("sizes");
  if (header.counts("dimension") != std::vector{std::ssize(sizes)})
    file.refuse("is damaged: its header lacks a size for each axis");
  const std::size_t across = channel_axis(header, sizes.size());
  std::vector<std::size_t> in_space;
  Shape size = {1, 1, 1};
  for (std::size_t a = 0; a < sizes.size(); ++a) {
    if (a == across) continue;
    size[2 - in_space.size()] = sizes[a];
    in_space.push_back(a);
  }
  const std::int64_t channels = across < sizes.size() ? sizes[across] : 1;
  const std::vector<std::string> kinds = header.words("kinds");
  const RawType type = nrrd_type(header);
  StoredVolume volume = {
      {.format = vision::VolumeFormat::nrrd},
      {.samples = {},
       .bits = static_cast<int>(8 * type.bytes),
       .is_signed = type.kind != 'u',
       .is_color = across < kinds.size() && kinds[across].starts_with("rgb") && channels >= 3,
       .comment = header.text("content")}};
  if (volume.raster.is_color && channels == 4) volume.raster.alpha = 3;
  set_size(volume.grid, file, size, channels);
  place_nrrd(volume.grid, header, in_space);
  if (!with_samples) return volume;

  Tensor samples = read_nrrd_samples(header, std::vector(sizes.rbegin(), sizes.rend()));
  for (auto d = static_cast<std::int64_t>(sizes.size() - across) - 1; d > 0; --d)
    samples = samples.transpose(d, d - 1);
  volume.raster.samples = samples.contiguous().reshape({channels, size[0], size[1], size[2]});
  return volume;
}

void write_nrrd(const std::string& path, const vision::Volume& volume) {
  if (volume.comment.find_first_of("\r\n") != std::string::npos)
    fail<ValueError>("comment has a line's end, which a NRRD cannot hold");
  const Shape& shape = volume.voxels.shape();
  const bool has_channels = shape[0] > 1;
  const std::string header = fmt::format(
      "NRRD0005\ntype: {}\ndimension: {}\nsizes: {} {} {}{}\n{}kinds: domain domain domain{}\n"
      "endian: {}\nencoding: gzip\n{}\n",
      nrrd_name_of(raw_type_of(volume.voxels.dtype())), has_channels ? 4 : 3, shape[3], shape[2],
      shape[1], has_channels ? fmt::format(" {}", shape[0]) : "",
      placing_fields(volume.grid, has_channels), has_channels ? " list" : "",
      std::endian::native == std::endian::big ? "big" : "little",
      volume.comment.empty() ? "" : "content: " + volume.comment + "\n");
  OutputFile file(path);
  file.write(header.data(), header.size());
  write_gzipped(file, {bytes_of(volume.voxels)});
  file.commit();
}

}  // namespace spool::detail
