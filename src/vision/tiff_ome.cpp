// The XML in which an OME-TIFF describes its planes.

#include <algorithm>
#include <set>

#include "vision/tiff.hpp"
#include "vision/units.hpp"

namespace spool::detail {
namespace {

/// An XML start tag, and the text up to the next tag.
struct Element {
  /// Empty if there is none.
  [[nodiscard]] std::string_view attribute(std::string_view key) const {
    for (std::string_view rest = attributes;;) {
      const std::size_t open = rest.find_first_of("\"'");
      const std::size_t close =
          open == std::string::npos ? std::string::npos : rest.find(rest[open], open + 1);
      if (close == std::string::npos) return {};
      std::string_view found = rest.substr(rest.find_first_not_of(" \t\r\n"));
      found = found.substr(0, found.find_first_of("= \t\r\n"));
      if (found == key) return rest.substr(open + 1, close - open - 1);
      rest.remove_prefix(close + 1);
    }
  }
  [[nodiscard]] std::int64_t count(std::string_view key, std::int64_t otherwise) const {
    return count_in(attribute(key), otherwise);
  }

  std::string_view name;  ///< Without its namespace.
  std::string_view attributes;
  std::string_view text;
};

/// In order, and with no nesting, which is all that finding OME's few attributes takes.
std::vector<Element> elements_of(std::string_view xml) {
  std::vector<Element> elements;
  for (std::size_t at = xml.find('<'); at != std::string::npos; at = xml.find('<')) {
    xml.remove_prefix(at + 1);
    if (xml.starts_with("!--")) {
      xml.remove_prefix(std::min(xml.find("-->"), xml.size()));
      continue;
    }
    const std::string_view tag = xml.substr(0, xml.find('<'));
    const std::string_view name = tag.substr(0, tag.find_first_of(" \t\r\n/>"));
    if (name.empty()) continue;
    elements.push_back(
        {name.substr(name.find(':') + 1), tag.substr(name.size()), tag.substr(tag.rfind('>') + 1)});
  }
  return elements;
}

/// One of the images that an OME file describes.
struct OmeImage {
  Element pixels;
  std::vector<Element> runs = {};   ///< Each places some planes on consecutive pages.
  std::vector<Element> files = {};  ///< Of the runs that name theirs.
};

/// The image of the page's size that has planes in this file, and whether it has others elsewhere.
std::optional<std::pair<OmeImage, bool>> own_image(const Tiff& tiff,
                                                   const std::vector<Element>& elements) {
  std::string_view uuid;
  std::vector<OmeImage> images;
  for (const Element& element : elements) {
    if (element.name == "OME") uuid = element.attribute("UUID");
    if (element.name == "Pixels") images.push_back({element});
    if (element.name == "TiffData" && !images.empty()) images.back().runs.push_back(element);
    if (element.name == "UUID" && !images.empty()) images.back().files.push_back(element);
  }
  std::erase_if(images, [&](const OmeImage& image) {
    return image.pixels.count("SizeX", 0) != tiff.width() ||
           image.pixels.count("SizeY", 0) != tiff.height();
  });
  if (images.empty()) return std::nullopt;
  // A file that has been renamed, and has no UUID, can only be taken for the first.
  const std::string_view path = tiff.source.name;
  const auto own = std::ranges::find_if(images, [&](const OmeImage& image) {
    return std::ranges::any_of(image.files, [&](const Element& file) {
      return uuid.empty() ? file.attribute("FileName") == path.substr(path.rfind('/') + 1)
                          : file.text == uuid;
    });
  });
  const OmeImage& image = own == images.end() ? images.front() : *own;
  std::set<std::string_view> files;
  for (const Element& file : image.files) files.insert(file.text);
  if (image.files.size() < image.runs.size()) files.insert(uuid);
  return std::pair(image, files.size() > 1);
}

/// The axes C, Z and T, in the order of the planes.
std::vector<TiffAxis> axes_of(const Element& pixels, std::int64_t channels) {
  std::vector<TiffAxis> axes = {{'C', channels},
                                {'Z', std::max<std::int64_t>(pixels.count("SizeZ", 1), 1)},
                                {'T', std::max<std::int64_t>(pixels.count("SizeT", 1), 1)}};
  std::ranges::sort(axes, {}, [&](const TiffAxis& axis) {
    return std::pair(pixels.attribute("DimensionOrder").find(axis.name), axis.name);
  });
  return axes;
}

std::vector<std::int64_t> plane_order(const Tiff& tiff, const OmeImage& image,
                                      const TiffPlanes& planes) {
  // A directory takes more bytes than this.
  if (image.runs.empty() || std::cmp_greater(planes.count, tiff.source.size / 16)) return {};
  std::vector<std::int64_t> order(planes.count, -1);
  for (const Element& run : image.runs) {
    std::int64_t first = 0;
    for (std::size_t a = planes.axes.size(); a-- > 0;)
      first = planes_times(first, planes.axes[a].length) +
              run.count(std::string("First") + planes.axes[a].name, 0);
    const std::int64_t page = run.count("IFD", 0);
    const std::int64_t count =
        run.count("PlaneCount", run.attribute("IFD").empty() ? planes.count : 1);
    for (std::int64_t i = 0; i < count && first + i < planes.count && order[first + i] < 0; ++i)
      order[first + i] = page + i;
  }
  // Some writers count the channels of an RGB page as three, and some as one.
  if (std::ranges::count(order, -1) > 0) order.clear();
  return order;
}

/// With the spacing in the unit of x. OME's own is the micrometre.
TiffPlanes measured_planes(const Element& pixels) {
  TiffPlanes planes = {.format = vision::VolumeFormat::ome};
  for (std::size_t i = 0; i < 3; ++i) {
    const std::string key = std::string("PhysicalSize") + "XYZ"[i];
    const std::string_view name = pixels.attribute(key + "Unit");
    const std::optional<double> unit = name.empty() ? 1e-3 : unit_named(name);
    if (i == 0) planes.unit = unit;
    planes.spacing.at(i) =
        number_in(pixels.attribute(key), 0) * (unit.value_or(1) / planes.unit.value_or(1));
  }
  if (planes.spacing[0] == 0) planes.unit.reset();
  return planes;
}

}  // namespace

TiffPlanes ome_planes(const Tiff& tiff, std::string_view text) {
  const std::vector<Element> elements = elements_of(text);
  if (std::ranges::count(elements, "OME", &Element::name) == 0) return {};
  constexpr const char* fix = "save all its channels in one file";
  if (std::ranges::count(elements, "BinaryOnly", &Element::name) > 0)
    tiff.source.refuse("is part of an OME set whose channels are listed in another file", fix);
  const auto found = own_image(tiff, elements);
  if (!found) return {};
  const auto& [image, is_spread] = *found;
  const std::int64_t channels =
      std::max<std::int64_t>(image.pixels.count("SizeC", 1) / std::max(tiff.bands(), 1), 1);
  const std::int64_t depth = std::max<std::int64_t>(
      planes_times(image.pixels.count("SizeZ", 1), image.pixels.count("SizeT", 1)), 1);
  TiffPlanes planes = measured_planes(image.pixels);
  if (is_spread && channels == 1) return planes;  // A series, of which each file is an image.
  if (is_spread && (depth == 1 || TIFFLastDirectory(tiff) != 0))
    tiff.source.refuse("is an OME image whose other channels are in other files", fix);
  planes.count = planes_times(channels, depth);
  planes.are_channels = depth == 1;
  planes.axes = axes_of(image.pixels, channels);
  planes.order = plane_order(tiff, image, planes);
  return planes;
}

}  // namespace spool::detail
