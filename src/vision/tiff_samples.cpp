// From a TIFF's strips and tiles to planes of numbers.

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "vision/tiff.hpp"

namespace spool::detail {
namespace {

/// The bytes that one byte of a sparse file may stand for: a tile of 2 MiB for its two entries.
constexpr double sparse_ratio = 1 << 18;

/// The most bytes that one byte of the file can stand for.
double best_ratio(int compression) {
  switch (compression) {
    case COMPRESSION_NONE: return 1;
    case COMPRESSION_PACKBITS: return 64;
    case COMPRESSION_DEFLATE:
    case COMPRESSION_ADOBE_DEFLATE: return 1032;
    case COMPRESSION_LZW:
    case COMPRESSION_JPEG: return 4096;
    default: return 65536;
  }
}

/// Writes number `first`, and then every `step`th, of a decoded row to `count` elements.
using Unpack = void (*)(const std::uint8_t* row, std::int64_t first, std::int64_t step,
                        std::int64_t count, std::byte* to);

template <class From, class To>
void unpack(const std::uint8_t* row, std::int64_t first, std::int64_t step, std::int64_t count,
            std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, row + ((first + (i * step)) * sizeof value), sizeof value);
    reinterpret_cast<To*>(to)[i] = +value;
  }
}

template <int Bits, class To>
void unpack_bits(const std::uint8_t* row, std::int64_t first, std::int64_t step, std::int64_t count,
                 std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) {
    unsigned value = 0;
    for (std::int64_t bit = (first + (i * step)) * Bits, end = bit + Bits; bit < end; ++bit)
      value = (value << 1U) | ((row[bit / 8] >> (7 - (bit % 8))) & 1U);
    reinterpret_cast<To*>(to)[i] = static_cast<To>(value);
  }
}

struct Coding {
  int format;
  int bits;
  DType dtype;
  Unpack unpack;
};

constexpr Coding codings[] = {
    {SAMPLEFORMAT_UINT, 1, DType::uint8, unpack_bits<1, std::uint8_t>},
    {SAMPLEFORMAT_UINT, 2, DType::uint8, unpack_bits<2, std::uint8_t>},
    {SAMPLEFORMAT_UINT, 4, DType::uint8, unpack_bits<4, std::uint8_t>},
    {SAMPLEFORMAT_UINT, 8, DType::uint8, unpack<std::uint8_t, std::uint8_t>},
    {SAMPLEFORMAT_UINT, 10, DType::int32, unpack_bits<10, std::int32_t>},
    {SAMPLEFORMAT_UINT, 12, DType::int32, unpack_bits<12, std::int32_t>},
    {SAMPLEFORMAT_UINT, 14, DType::int32, unpack_bits<14, std::int32_t>},
    {SAMPLEFORMAT_UINT, 16, DType::int32, unpack<std::uint16_t, std::int32_t>},
    {SAMPLEFORMAT_UINT, 32, DType::int64, unpack<std::uint32_t, std::int64_t>},
    {SAMPLEFORMAT_UINT, 64, DType::int64, unpack<std::int64_t, std::int64_t>},
    {SAMPLEFORMAT_INT, 8, DType::int32, unpack<std::int8_t, std::int32_t>},
    {SAMPLEFORMAT_INT, 16, DType::int32, unpack<std::int16_t, std::int32_t>},
    {SAMPLEFORMAT_INT, 32, DType::int32, unpack<std::int32_t, std::int32_t>},
    {SAMPLEFORMAT_INT, 64, DType::int64, unpack<std::int64_t, std::int64_t>},
    {SAMPLEFORMAT_IEEEFP, 16, DType::float16, unpack<std::uint16_t, std::uint16_t>},
    {SAMPLEFORMAT_IEEEFP, 32, DType::float32, unpack<float, float>},
    {SAMPLEFORMAT_IEEEFP, 64, DType::float64, unpack<double, double>},
};

const Coding& coding_of(const Tiff& tiff) {
  for (const Coding& coding : codings) {
    if (coding.bits == tiff.bits() && coding.format == tiff.sample_format()) return coding;
  }
  tiff.source.refuse(
      fmt::format("has samples of {} bits, of a kind that is not read", tiff.bits()));
}

/// A page is read in pieces: tiles, or else single rows. Each holds all bands, or one.
struct Pieces {
  explicit Pieces(const Tiff& tiff)
      : are_tiles(TIFFIsTiled(tiff) != 0),
        rows(are_tiles ? tiff.field<std::uint32_t>(TIFFTAG_TILELENGTH) : 1),
        columns(are_tiles ? tiff.field<std::uint32_t>(TIFFTAG_TILEWIDTH) : tiff.width()),
        bands(tiff.field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE
                  ? 1
                  : tiff.bands()),
        row_bytes(((columns * bands * tiff.bits()) + 7) / 8) {}

  bool are_tiles;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t bands;
  std::int64_t row_bytes;
};

/// Whether a strip or tile has been left out, as GDAL does with one that has no data.
bool is_absent(const Tiff& tiff, std::uint32_t index) {
  return TIFFGetStrileByteCount(tiff, index) == 0 && TIFFGetStrileOffset(tiff, index) == 0;
}

/// Whether libtiff's RGBA interface must read it. The JPEG codec can give RGB by itself.
bool is_plain_ycbcr(const Tiff& tiff) {
  return tiff.photometric() == PHOTOMETRIC_YCBCR &&
         (tiff.compression() != COMPRESSION_JPEG || Pieces(tiff).bands == 1);
}

/// The fewest bytes of the file that a pixel of this page can take. Refuses tiles that are too big.
double least_bytes_per_pixel(const Tiff& tiff) {
  const Pieces pieces(tiff);
  const std::uint32_t count = pieces.are_tiles ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
  // The file lists each, which bounds the loop below.
  tiff.source.require_plausible(tiff.width(), tiff.height(),
                                static_cast<double>(tiff.width()) * tiff.height() / count);
  std::uint32_t absent = 0;
  for (std::uint32_t i = 0; i < count; ++i) absent += is_absent(tiff, i) ? 1 : 0;
  const double ratio = best_ratio(tiff.compression());
  // Subsampling can leave little but the luma.
  const double sample_bytes = tiff.bits() / (is_plain_ycbcr(tiff) ? 24.0 : 8.0);
  tiff.source.require_plausible(
      pieces.columns, pieces.rows,
      (absent == count ? sparse_ratio : ratio) / (sample_bytes * pieces.bands));
  if (absent == 0) return sample_bytes * tiff.bands() / ratio;
  // Those at the edges may hold few pixels, so only the looser bound is sure.
  return sample_bytes * tiff.bands() / sparse_ratio;
}

/// The bands of one page within the result.
class Target {
 public:
  Target(const Tiff& tiff, const Tensor& samples, std::int64_t first_band)
      : coding_(coding_of(tiff)),
        pieces_(tiff),
        height_(samples.size(1)),
        width_(samples.size(2)),
        size_(static_cast<std::int64_t>(element_size(coding_.dtype))),
        first_(address(samples) + (first_band * height_ * width_ * size_)) {}

  void store(const std::uint8_t* piece, std::int64_t band, std::int64_t top,
             std::int64_t left) const {
    for (std::int64_t y = top; y < std::min(top + pieces_.rows, height_); ++y) {
      for (std::int64_t c = 0; c < pieces_.bands; ++c) {
        const std::int64_t at = ((((band + c) * height_) + y) * width_) + left;
        coding_.unpack(piece + ((y - top) * pieces_.row_bytes), c, pieces_.bands,
                       std::min(pieces_.columns, width_ - left), first_ + (at * size_));
      }
    }
  }

 private:
  const Coding& coding_;
  Pieces pieces_;
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t size_;
  std::byte* first_;
};

void read_pieces(const Tiff& tiff, const Target& target) {
  if (tiff.photometric() == PHOTOMETRIC_YCBCR)
    tiff.require(TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB) == 1);
  const Pieces pieces(tiff);
  const std::int64_t bytes = pieces.rows * pieces.row_bytes;
  tiff.require((pieces.are_tiles ? TIFFTileSize(tiff) : TIFFScanlineSize(tiff)) == bytes);
  const Tensor buffer = blank({bytes}, DType::uint8);
  auto* const piece = address<std::uint8_t>(buffer);
  const auto read = [&](std::int64_t band, std::int64_t top, std::int64_t left) {
    if (is_absent(tiff, pieces.are_tiles ? TIFFComputeTile(tiff, left, top, 0, band)
                                         : TIFFComputeStrip(tiff, top, band)))
      return;
    tiff.require((pieces.are_tiles ? TIFFReadTile(tiff, piece, left, top, 0, band)
                                   : TIFFReadScanline(tiff, piece, top, band)) > 0);
    target.store(piece, band, top, left);
  };
  const std::int64_t height = tiff.height();
  const std::int64_t width = tiff.width();
  for (std::int64_t band = 0; band < tiff.bands(); band += pieces.bands) {
    for (std::int64_t top = 0; top < height; top += pieces.rows) {
      for (std::int64_t left = 0; left < width; left += pieces.columns) read(band, top, left);
    }
  }
}

/// Planes that follow the first in the file, of which libtiff knows nothing.
void read_run(const Tiff& tiff, InputFile& file, const Tensor& samples) {
  const Pieces pieces(tiff);
  if (tiff.compression() != COMPRESSION_NONE || pieces.are_tiles || tiff.bands() != 1 ||
      tiff.bits() % 8 != 0 || is_absent(tiff, 0))
    file.refuse("is damaged: its description has planes for which it has no pages");
  const Target target(tiff, samples, 0);
  const int size = TIFFIsByteSwapped(tiff) != 0 ? tiff.bits() / 8 : 1;
  std::vector<std::uint8_t> row(pieces.row_bytes);
  file.seek(std::min(TIFFGetStrileOffset(tiff, 0), file.size()));
  for (std::int64_t band = 0; band < samples.size(0); ++band) {
    for (std::int64_t y = 0; y < samples.size(1); ++y) {
      file.read(row.data(), row.size());
      for (auto at = row.begin(); size > 1 && at != row.end(); at += size)
        std::reverse(at, at + size);
      target.store(row.data(), band, y, 0);
    }
  }
}

void read_ycbcr(const Tiff& tiff, const Tensor& samples) {
  if (samples.size(0) != 3 || samples.dtype() != DType::uint8 || tiff.bits() != 8)
    tiff.source.refuse("is in YCbCr, but not in three bands of 8 bits", "save it as RGB");
  const std::int64_t width = tiff.width();
  const Tensor buffer = blank({tiff.height(), width}, DType::int32);
  auto* const pixels = address<std::uint32_t>(buffer);
  // Asked for the file's own orientation, it turns nothing.
  tiff.require(TIFFReadRGBAImageOriented(tiff, width, tiff.height(), pixels,
                                         tiff.field<std::uint16_t>(TIFFTAG_ORIENTATION), 1) == 1);
  for (std::int64_t y = 0; y < samples.size(1); ++y) {
    store_row(address<std::uint8_t>(samples), samples.shape(), y,
              [&](std::int64_t i) { return pixels[(y * width) + (i / 3)] >> (8 * (i % 3)); });
  }
}

}  // namespace

DType sample_dtype(const Tiff& tiff) { return coding_of(tiff).dtype; }

Tensor read_samples(const Tiff& tiff, InputFile& file, const TiffLayout& layout, long double fill) {
  const auto kind = [&] {
    return std::tuple(tiff.height(), tiff.width(), tiff.bands(), &coding_of(tiff));
  };
  tiff.turn_to(layout.pages.front());
  const auto first = kind();
  const auto [height, width, bands, coding] = first;
  const std::int64_t channels = bands * std::ssize(layout.pages) * layout.planes_per_page;
  if (channels < 1 || (channels > most_tiff_channels && !layout.is_stack))
    file.refuse(fmt::format("has {} channels, but the limit is {}", channels, most_tiff_channels));
  double pixel_bytes = 0;
  for (const std::uint64_t page : layout.pages) {
    tiff.turn_to(page);
    if (kind() != first)
      file.refuse(fmt::format("has {} whose pages differ in size or type",
                              layout.is_stack ? "slices" : "channels"));
    pixel_bytes += least_bytes_per_pixel(tiff) * layout.planes_per_page;
  }
  tiff.source.require_plausible(width, height, 1 / pixel_bytes);

  const Shape shape = {channels, height, width};
  Tensor samples = is_floating_point(coding->dtype)
                       ? full(shape, static_cast<double>(fill), {coding->dtype})
                       : full(shape, static_cast<std::int64_t>(fill), {coding->dtype});
  for (std::int64_t i = 0; i < std::ssize(layout.pages); ++i) {
    tiff.turn_to(layout.pages[i]);
    if (layout.planes_per_page > 1) {
      read_run(tiff, file, samples);
    } else if (is_plain_ycbcr(tiff)) {
      read_ycbcr(tiff, samples);
    } else {
      read_pieces(tiff, Target(tiff, samples, i * bands));
    }
  }
  if (coding->format == SAMPLEFORMAT_UINT && coding->bits == 64 &&
      std::ranges::min(samples.data<std::int64_t>()) < 0)
    file.refuse("has unsigned values of 2^63 or more, which no dtype holds");
  return coding->dtype == DType::float16 ? samples.to(DType::float32) : samples;
}

}  // namespace spool::detail
