// EXIF is a small TIFF file: a byte order, 42, the offset of a directory, and there a count and
// entries of 12 bytes. Each has a tag, a type, a count, and a value.

#include "vision/raster.hpp"

namespace spool::detail {

std::optional<int> exif_orientation(std::string_view segment) {
  constexpr std::string_view signature("Exif\0\0", 6);
  constexpr std::uint64_t orientation_tag = 0x112;
  constexpr std::uint64_t long_type = 4;
  if (!segment.starts_with(signature)) return std::nullopt;
  const std::string_view tiff = segment.substr(signature.size());
  const bool is_big_endian = tiff.starts_with("MM");
  // What lies past the end reads as 0, which is no tag and no count.
  const auto field = [&](std::uint64_t at, std::uint64_t size) {
    std::uint64_t value = 0;
    for (std::uint64_t i = 0; i < size && at + size <= tiff.size(); ++i)
      value =
          (value << 8U) | static_cast<std::uint8_t>(tiff[at + (is_big_endian ? i : size - 1 - i)]);
    return value;
  };
  const std::uint64_t directory = field(4, 4);
  for (std::uint64_t i = 0; i < field(directory, 2); ++i) {
    const std::uint64_t entry = directory + 2 + (12 * i);
    const std::uint64_t value = field(entry + 8, field(entry + 2, 2) == long_type ? 4 : 2);
    if (field(entry, 2) == orientation_tag && value >= 1 && value <= 8)
      return static_cast<int>(value);
  }
  return std::nullopt;
}

}  // namespace spool::detail
