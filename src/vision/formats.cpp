// Tells the formats apart by their first bytes.

#include <algorithm>

#include "spool/error.hpp"
#include "vision/raster.hpp"

namespace spool::detail {
namespace {

enum class Format : std::uint8_t { none, png, jpeg, tiff, bmp, gif };

Format format_of(InputFile& file) {
  using namespace std::string_view_literals;
  std::string start(std::min<std::uint64_t>(file.size(), 18), '\0');
  file.seek(0);
  file.read(start.data(), start.size());
  file.seek(0);
  if (start.starts_with("\x89PNG\r\n\x1a\n")) return Format::png;
  if (start.starts_with("\xff\xd8\xff")) return Format::jpeg;
  if (start.starts_with("GIF87a") || start.starts_with("GIF89a")) return Format::gif;
  // Text may start with those two letters, but has no zeros where the header's size does.
  if (start.starts_with("BM") && start.size() == 18 && start.ends_with("\0\0\0"sv))
    return Format::bmp;
  for (const std::string_view magic : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (start.starts_with(magic)) return Format::tiff;
  }
  return Format::none;
}

}  // namespace

bool is_tiff(InputFile& file) { return format_of(file) == Format::tiff; }

Raster decode(const std::string& path, bool as_colors, std::optional<std::int64_t> page) {
  InputFile file(path);
  const Format format = format_of(file);
  if (format == Format::none && vision::is_volume(path))
    file.refuse("is a volume, not an image", "read it with load_volume");
  if (format == Format::none)
    file.refuse(file.size() == 0 ? "is empty" : "is not a PNG, JPEG, TIFF, BMP or GIF image");
  if (format == Format::tiff) return decode_tiff(file, as_colors, page);
  if (page.value_or(0) != 0) file.refuse("is not a TIFF image, so it has only page 0");
  std::string bytes(file.size(), '\0');
  file.read(bytes.data(), bytes.size());
  const Source source = {path, file.size()};
  if (format == Format::png) return decode_png(source, bytes, as_colors);
  if (format == Format::jpeg) return decode_jpeg(source, bytes);
  return format == Format::bmp ? decode_bmp(source, bytes) : decode_gif(source, bytes);
}

}  // namespace spool::detail

namespace spool::vision {

bool is_image(const std::string& path) {
  try {
    detail::InputFile file(path);
    return detail::format_of(file) != detail::Format::none;
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace spool::vision
