// TIFF has no notion of channels, slices or times across pages. ImageJ, OME and tifffile each note
// them in the first description, in a syntax of their own.

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "vision/tiff.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t npos = std::string_view::npos;
/// More planes than any file has, and few enough that a product of two counts cannot overflow.
constexpr std::int64_t most_planes = std::int64_t{1} << 31;

std::int64_t count_in(std::string_view text, std::int64_t otherwise) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return std::clamp<std::int64_t>(otherwise, 0, most_planes);
}

std::int64_t times(std::int64_t a, std::int64_t b) { return std::min(a * b, most_planes); }

/// Lines of `key=value`.
TiffPlanes imagej_planes(const Tiff& tiff, std::string_view text) {
  const auto value = [&](const std::string& key) {
    const std::size_t at = text.find('\n' + key + '=');
    return at == npos ? 1
                      : std::max<std::int64_t>(count_in(text.substr(at + key.size() + 2), 1), 1);
  };
  const std::int64_t channels = value("channels");
  const std::int64_t count =
      std::max(value("images"), times(channels, times(value("slices"), value("frames"))));
  // A converter that makes bands of the channels leaves the description as it was.
  if (count == channels && channels == tiff.bands()) return {};
  return {.count = count, .are_channels = count == channels, .may_share_directory = true};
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
  if (!is_truncated && (!are_channels || TIFFLastDirectory(tiff) != 0)) return {};
  return {static_cast<std::int64_t>(count), are_channels, is_truncated};
}

/// An XML start tag, and the text up to the next tag.
struct Element {
  /// Empty if there is none.
  [[nodiscard]] std::string_view attribute(std::string_view key) const {
    for (std::string_view rest = attributes;;) {
      const std::size_t open = rest.find_first_of("\"'");
      const std::size_t close = open == npos ? npos : rest.find(rest[open], open + 1);
      if (close == npos) return {};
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
  for (std::size_t at = xml.find('<'); at != npos; at = xml.find('<')) {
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

std::vector<std::int64_t> channel_order(const OmeImage& image, std::int64_t channels) {
  if (image.runs.empty() || channels > most_tiff_channels) return {};
  std::vector<std::int64_t> order(channels, -1);
  for (const Element& run : image.runs) {
    const std::int64_t first = run.count("FirstC", 0);
    const std::int64_t page = run.count("IFD", 0);
    const std::int64_t count = run.count("PlaneCount", run.attribute("IFD").empty() ? channels : 1);
    for (std::int64_t i = 0; i < count && first + i < channels; ++i) order[first + i] = page + i;
  }
  // Some writers count the channels of an RGB page as three, and some as one.
  if (std::ranges::count(order, -1) > 0) order.clear();
  return order;
}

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
      times(image.pixels.count("SizeZ", 1), image.pixels.count("SizeT", 1)), 1);
  if (is_spread && channels == 1) return {};  // A series, of which each file is an image.
  if (is_spread && (depth == 1 || TIFFLastDirectory(tiff) != 0))
    tiff.source.refuse("is an OME image whose other channels are in other files", fix);
  if (depth > 1) return {.count = times(channels, depth)};
  return {.count = channels, .are_channels = true, .order = channel_order(image, channels)};
}

}  // namespace

TiffPlanes described_planes(const Tiff& tiff, std::string_view description) {
  if (description.starts_with("ImageJ=") || description.starts_with("SCIFIO="))
    return imagej_planes(tiff, description);
  if (description.starts_with('{')) return shaped_planes(tiff, description);
  return ome_planes(tiff, description);
}

}  // namespace spool::detail
