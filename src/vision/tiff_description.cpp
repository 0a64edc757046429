// TIFF has no notion of channels, slices or times across pages. ImageJ, OME and tifffile each note
// them in the first description, in a syntax of their own.

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "vision/tiff.hpp"
#include "vision/units.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t npos = std::string_view::npos;

/// Lines of `key=value`.
TiffPlanes imagej_planes(const Tiff& tiff, std::string_view text) {
  const auto field = [&](const std::string& key) {
    const std::size_t at = text.find('\n' + key + '=');
    const std::string_view rest = at == npos ? "" : text.substr(at + key.size() + 2);
    return rest.substr(0, rest.find_first_of("\r\n"));
  };
  const auto value = [&](const char* key) {
    return std::max<std::int64_t>(count_in(field(key), 1), 1);
  };
  const std::int64_t channels = value("channels");
  const std::int64_t product =
      planes_times(channels, planes_times(value("slices"), value("frames")));
  const std::int64_t count = std::max(value("images"), product);
  // A converter that makes bands of the channels leaves the description as it was.
  if (count == channels && channels == tiff.bands()) return {};
  TiffPlanes planes = {.count = count,
                       .are_channels = count == channels,
                       .may_share_directory = true,
                       .format = vision::VolumeFormat::imagej,
                       .axes = {{'C', channels},
                                {'Z', product == channels ? count / channels : value("slices")},
                                {'T', value("frames")}},
                       .unit = unit_named(field("unit"))};
  // Inches are what a picture has from its dots per inch.
  if (field("spacing").empty() && planes.unit.value_or(25.4) == 25.4) return planes;
  planes.spacing = {1.0 / tiff.field<float>(TIFFTAG_XRESOLUTION, 1),
                    1.0 / tiff.field<float>(TIFFTAG_YRESOLUTION, 1),
                    std::abs(number_in(field("spacing"), 1))};
  for (std::size_t i = 0; i < 3; ++i) {
    const std::string axis(1, "xyz"[i]);
    planes.origin.at(i) = number_in(field(axis + "origin"), 0);
    if (const auto own = unit_named(field(axis + "unit")); own && planes.unit)
      planes.spacing.at(i) *= *own / *planes.unit;
  }
  return planes;
}

/// {"shape": [3, 480, 640], "axes": "CYX"}. Programs that crop or convert a file copy this as it
/// is, so it counts only if it fits the page.
TiffPlanes shaped_planes(const Tiff& tiff, std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, false);
  if (!json.contains("shape") || !json["shape"].is_array()) return {};
  std::vector<std::int64_t> shape;
  for (const auto& size : json["shape"]) {
    if (!size.is_number_unsigned()) return {};
    shape.push_back(std::min<std::uint64_t>(size.get<std::uint64_t>(), most_planes));
  }
  const bool is_truncated = json.contains("truncated") && json["truncated"] == true;
  const std::string axes =
      json.contains("axes") && json["axes"].is_string() ? json["axes"].get<std::string>() : "";

  double samples = 1;
  std::string long_axes;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    samples *= static_cast<double>(shape[d]);
    const char axis = d < axes.size() ? axes[d] : '?';
    if (shape[d] != 1 || axis == 'Y' || axis == 'X') long_axes += axis;
  }
  const double count = samples / static_cast<double>(tiff.height()) /
                       static_cast<double>(tiff.width()) / tiff.bands();
  if (!(count >= 2 && count <= most_planes)) return {};
  const bool are_channels = (long_axes == "CYX" || long_axes == "CYXS") &&
                            std::ranges::count(shape, tiff.height()) > 0 &&
                            std::ranges::count(shape, tiff.width()) > 0;
  TiffPlanes planes;
  if (is_truncated || (are_channels && TIFFLastDirectory(tiff) == 0))
    planes = {static_cast<std::int64_t>(count), are_channels, is_truncated};
  // The axes of the planes are the first ones, and the rest are those of a page.
  double product = 1;
  for (std::size_t d = 0; d < shape.size() && product < count;
       product *= static_cast<double>(shape[d++]))
    planes.axes.insert(planes.axes.begin(), {d < axes.size() ? axes[d] : '?', shape[d]});
  if (product != count) planes.axes.clear();
  return planes;
}

}  // namespace

std::int64_t count_in(std::string_view text, std::int64_t otherwise) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return std::clamp<std::int64_t>(otherwise, 0, most_planes);
}

double number_in(std::string_view text, double otherwise) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return otherwise;
}

TiffPlanes described_planes(const Tiff& tiff, std::string_view description) {
  if (description.starts_with("ImageJ=") || description.starts_with("SCIFIO="))
    return imagej_planes(tiff, description);
  if (description.starts_with('{')) return shaped_planes(tiff, description);
  return ome_planes(tiff, description);
}

}  // namespace spool::detail
