#pragma once

// What the decoders share. Each reads from the start of its file.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {

/// An image's numbers as its file stores them.
struct Raster {
  Tensor samples;  ///< [C, H, W] on the host.
  int bits = 8;
  std::vector<std::int32_t> palette = {};  ///< If there is one, the samples are positions in it.
  std::string comment = {};
  bool is_lossy = false;
};

/// With `as_colors`, a palette is looked up, transparency becomes alpha, and levels of under 8 bits
/// are scaled up.
Raster decode_png(InputFile& file, bool as_colors);
Raster decode_tiff(InputFile& file, bool as_colors, std::optional<std::int64_t> page);
Raster decode_jpeg(InputFile& file);
Raster decode_bmp_or_gif(InputFile& file, bool is_gif);

/// The samples are uint8, or int32 with 16 bits, and contiguous.
void encode_png(const std::string& path, const Raster& raster);

/// Refuses an image of no pixels or too many, or of more than `file` could hold if each of its
/// bytes gave `pixels_per_byte`.
void require_plausible(const InputFile& file, std::uint64_t width, std::uint64_t height,
                       double pixels_per_byte);

/// A host tensor for a decoder to write to.
inline Tensor blank(const Shape& shape, DType dtype) { return zeros(shape, {.dtype = dtype}); }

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

/// `samples` as they should be shown, given an orientation of TIFF or EXIF, from 1 to 8.
Tensor upright(const Tensor& samples, int orientation);

/// The orientation in the body of a JPEG's APP1 segment, if that is EXIF and has one.
std::optional<int> exif_orientation(std::string_view segment);

}  // namespace spool::detail
