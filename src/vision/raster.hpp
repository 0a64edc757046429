#pragma once

// What the decoders and encoders share.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.hpp"
#include "spool/ops/creation.hpp"
#include "spool/vision.hpp"

namespace spool::detail {

/// An image's numbers as its file stores them, and what the file says of them.
struct Raster {
  Tensor samples;  ///< [C, H, W] on the host, and contiguous.
  int bits = 8;
  bool is_signed = false;
  bool is_color = false;  ///< Whether the first three channels are red, green and blue.
  std::optional<std::int64_t> alpha = std::nullopt;  ///< A channel.
  std::vector<std::int32_t> palette = {};    ///< If there is one, channel 0 has positions in it.
  std::vector<std::uint8_t> opacities = {};  ///< If there are any, the alpha of each of 256 levels.
  /// Wider than a double, so as to hold any int64.
  std::optional<long double> no_data = std::nullopt;
  Tensor valid = {};    ///< bool [H, W], or undefined.
  int orientation = 1;  ///< Decoders only report it.
  std::shared_ptr<const vision::Placement> placement = nullptr;
  std::string comment = {};
  bool is_lossy = false;

  /// The channels other than alpha.
  [[nodiscard]] std::vector<std::int64_t> data_bands() const;
};

/// A file, or bytes that stand for one, as errors and size guards see it.
struct Source {
  /// Throws a `FileError` that starts with the name.
  [[noreturn]] void refuse(std::string_view problem, std::string fix = {}) const;
  /// Refuses an image of no pixels or too many, or of more than the file could hold if each of its
  /// bytes gave `pixels_per_byte`.
  void require_plausible(std::uint64_t width, std::uint64_t height, double pixels_per_byte) const;

  std::string name;
  std::uint64_t size;
};

/// Any format, by its content. With `as_colors`, a palette is looked up, transparency becomes
/// alpha, 0 is black, and levels of under 8 bits are scaled up.
Raster decode(const std::string& path, bool as_colors, std::optional<std::int64_t> page);
bool is_tiff(InputFile& file);
Raster decode_tiff(InputFile& file, bool as_colors, std::optional<std::int64_t> page);
Raster decode_png(const Source& source, std::string_view bytes, bool as_colors);
Raster decode_jpeg(const Source& source, std::string_view bytes);
Raster decode_bmp(const Source& source, std::string_view bytes);
Raster decode_gif(const Source& source, std::string_view bytes);

/// The mask of the file at `path`, before it is turned.
vision::Mask mask_of(const std::string& path, const Raster& raster);

/// The samples are uint8, or int32 with 16 bits.
std::string png_bytes(const Raster& raster);
/// The samples are upright, and are stored as the raster's placement says.
std::string tiff_bytes(const Raster& raster);
/// A page for each of `pages`, which are stored as they are. `page` describes them all, and its
/// comment is the first one's description.
std::string stack_bytes(Raster page, const std::vector<Tensor>& pages, const std::string& name);
/// If it fails, any file that was at `path` is still whole.
void write_whole(const std::string& path, std::string_view bytes);

/// Checks of what a user asks to write. `name` is the argument's.
void require_defined(const char* name, const Tensor& t);
void require_levels(const char* name, const Tensor& t, std::int64_t least, std::int64_t most);
void require_text(const std::string& comment);

/// A host tensor for a decoder to write to.
inline Tensor blank(const Shape& shape, DType dtype) { return zeros(shape, {.dtype = dtype}); }

/// Calls `body` with a zero of the C++ type of a decoder's samples, which are never 16-bit floats.
template <class Body>
decltype(auto) with_sample_type(DType dtype, const Body& body) {
  if (dtype == DType::int32) return body(std::int32_t{});
  if (dtype == DType::int64) return body(std::int64_t{});
  if (dtype == DType::float32) return body(float{});
  if (dtype == DType::float64) return body(double{});
  return body(std::uint8_t{});
}

/// Copies one row of whole pixels into the planes [C, H, W]. `sample(i)` is its number `i`.
template <class T, class Sample>
void store_row(T* planes, const Shape& shape, std::int64_t y, const Sample& sample) {
  const std::int64_t channels = shape[0];
  const std::int64_t width = shape[2];
  for (std::int64_t c = 0; c < channels; ++c) {
    T* const row = planes + (((c * shape[1]) + y) * width);
    for (std::int64_t x = 0; x < width; ++x) row[x] = static_cast<T>(sample((x * channels) + c));
  }
}

/// [..., H, W] as it should be shown, given an orientation of TIFF or EXIF, from 1 to 8. The result
/// is contiguous, or undefined if `samples` is.
Tensor upright(const Tensor& samples, int orientation);

/// The orientation in the body of a JPEG's APP1 segment, if that is EXIF and has one.
std::optional<int> exif_orientation(std::string_view segment);

}  // namespace spool::detail
