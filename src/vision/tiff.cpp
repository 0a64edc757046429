#include <tiffio.h>

#include <array>
#include <cstring>
#include <memory>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/indexing.hpp"
#include "vision/raster.hpp"

namespace spool::detail {
namespace {

constexpr std::int64_t most_channels = 256;

/// An open file, whose errors are kept and not printed.
class Tiff {
 public:
  explicit Tiff(const InputFile& file) : file(file) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (!options) fail<MemoryError>("there is no memory to start libtiff");
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(),
                                        static_cast<tmsize_t>(4 * file.size()) + (1 << 28));
    handle_.reset(TIFFOpenExt(file.path().c_str(), "rm", options.get()));
    require(handle_ != nullptr);
  }

  operator TIFF*() const { return handle_.get(); }

  void require(bool is_sound) const {
    if (!is_sound || made_up_pixels_)
      file.refuse(fmt::format("is a damaged or unusual TIFF image{}{}",
                              problem_[0] == '\0' ? "" : ": ", problem_.data()));
  }

  template <class T>
  [[nodiscard]] T field(std::uint32_t tag, T otherwise = 0) const {
    TIFFGetFieldDefaulted(*this, tag, &otherwise);
    return otherwise;
  }

  [[nodiscard]] Shape size() const {
    return {field<std::uint32_t>(TIFFTAG_IMAGELENGTH), field<std::uint32_t>(TIFFTAG_IMAGEWIDTH)};
  }

  const InputFile& file;

 private:
  static int on_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                      va_list arguments) {
    auto& problem = static_cast<Tiff*>(self)->problem_;
    static_cast<void>(std::vsnprintf(problem.data(), problem.size(), format, arguments));
    return 1;
  }

  /// The readers of tags, JPEG and faxes only warn when their data runs out.
  static int on_warning(TIFF* tiff, void* self, const char* module, const char* format,
                        va_list arguments) {
    const std::string_view source = module != nullptr ? module : "";
    const bool is_fax = source.starts_with("Fax") && source.find("Decode") != std::string::npos;
    if (source != "JPEGLib" && !is_fax && !std::string_view(format).starts_with("IO error"))
      return 1;
    static_cast<Tiff*>(self)->made_up_pixels_ = true;
    return on_error(tiff, self, module, format, arguments);
  }

  std::array<char, 200> problem_{};
  bool made_up_pixels_ = false;
  std::unique_ptr<TIFF, void (*)(TIFF*)> handle_{nullptr, TIFFClose};
};

void turn_to(const Tiff& tiff, std::optional<std::int64_t> page) {
  const std::int64_t pages = TIFFNumberOfDirectories(tiff);
  if (page && (*page < 0 || *page >= pages))
    tiff.file.refuse(fmt::format("has no page {}: it has {}, counted from 0", *page, pages));
  // Smaller pages are thumbnails, or the levels of a pyramid.
  const Shape first = tiff.size();
  if (!page && pages > 1 && TIFFSetDirectory(tiff, 1) == 1 && tiff.size() == first)
    tiff.file.refuse(fmt::format("is a stack of {} pages", pages),
                     "save each page as an image of its own, or read one with the option page");
  tiff.require(pages == 1 || TIFFSetDirectory(tiff, static_cast<tdir_t>(page.value_or(0))) == 1);
}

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
    {SAMPLEFORMAT_INT, 8, DType::int32, unpack<std::int8_t, std::int32_t>},
    {SAMPLEFORMAT_INT, 16, DType::int32, unpack<std::int16_t, std::int32_t>},
    {SAMPLEFORMAT_INT, 32, DType::int32, unpack<std::int32_t, std::int32_t>},
    {SAMPLEFORMAT_INT, 64, DType::int64, unpack<std::int64_t, std::int64_t>},
    {SAMPLEFORMAT_IEEEFP, 16, DType::float16, unpack<std::uint16_t, std::uint16_t>},
    {SAMPLEFORMAT_IEEEFP, 32, DType::float32, unpack<float, float>},
    {SAMPLEFORMAT_IEEEFP, 64, DType::float64, unpack<double, double>},
};

/// Reads the image in pieces: tiles, or else single rows. Each holds all channels, or one.
Tensor read_samples(const Tiff& tiff, const Coding& coding, std::int64_t channels) {
  const std::int64_t height = tiff.size()[0];
  const std::int64_t width = tiff.size()[1];
  const bool is_tiled = TIFFIsTiled(tiff) != 0;
  const std::int64_t rows = is_tiled ? tiff.field<std::uint32_t>(TIFFTAG_TILELENGTH) : 1;
  const std::int64_t columns = is_tiled ? tiff.field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;
  const std::int64_t together =
      tiff.field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : channels;
  const double ratio = best_ratio(tiff.field<std::uint16_t>(TIFFTAG_COMPRESSION));
  require_plausible(tiff.file, width, height,
                    8 * ratio / static_cast<double>(coding.bits * channels));
  require_plausible(tiff.file, columns, rows,
                    8 * ratio / static_cast<double>(coding.bits * together));
  const std::int64_t row_bytes = ((columns * together * coding.bits) + 7) / 8;
  tiff.require((is_tiled ? TIFFTileSize(tiff) : TIFFScanlineSize(tiff)) == rows * row_bytes);

  Tensor samples = blank({channels, height, width}, coding.dtype);
  const Tensor buffer = zeros({rows * row_bytes}, {DType::uint8});
  auto* const piece = address<std::uint8_t>(buffer);
  const auto read_piece = [&](std::int64_t plane, std::int64_t top, std::int64_t left) {
    tiff.require((is_tiled ? TIFFReadTile(tiff, piece, left, top, 0, plane)
                           : TIFFReadScanline(tiff, piece, top, plane)) > 0);
    for (std::int64_t y = top; y < std::min(top + rows, height); ++y) {
      for (std::int64_t c = 0; c < together; ++c) {
        const std::int64_t at = ((((plane + c) * height) + y) * width) + left;
        coding.unpack(piece + ((y - top) * row_bytes), c, together, std::min(columns, width - left),
                      address(samples) + (at * element_size(coding.dtype)));
      }
    }
  };
  for (std::int64_t plane = 0; plane < channels; plane += together) {
    for (std::int64_t top = 0; top < height; top += rows) {
      for (std::int64_t left = 0; left < width; left += columns) read_piece(plane, top, left);
    }
  }
  return samples;
}

std::vector<std::int32_t> palette_of(const Tiff& tiff, int bits) {
  std::array<std::uint16_t*, 3> levels{};
  tiff.require(bits <= 8 &&
               TIFFGetField(tiff, TIFFTAG_COLORMAP, levels.data(), &levels[1], &levels[2]) == 1);
  std::vector<std::int32_t> palette(std::size_t{1} << bits);
  // Levels should have 16 bits, but some programs write 8.
  const auto is_wide = [&](const std::uint16_t* own) {
    return *std::max_element(own, own + palette.size()) > 255;
  };
  const int shift = std::ranges::any_of(levels, is_wide) ? 8 : 0;
  for (const std::uint16_t* own : levels) {
    for (std::size_t i = 0; i < palette.size(); ++i)
      palette[i] = (palette[i] * 256) + (own[i] >> shift);
  }
  return palette;
}

/// Looks up a palette, or scales levels of under 8 bits.
Raster in_colors(const Raster& raster) {
  if (raster.palette.empty())
    return raster.bits >= 8 ? raster : Raster{raster.samples * (255 / ((1 << raster.bits) - 1))};
  const Tensor index = raster.samples.select(0, 0);
  const Tensor colors = blank({3, index.size(0), index.size(1)}, DType::uint8);
  const auto* const from = address<std::uint8_t>(index);
  auto* to = address<std::uint8_t>(colors);
  for (const int shift : {16, 8, 0})
    to = std::transform(from, from + index.numel(), to, [&](std::uint8_t i) {
      return static_cast<std::uint8_t>(raster.palette[i] >> shift);
    });
  return {colors};
}

}  // namespace

Raster decode_tiff(InputFile& file, bool as_colors, std::optional<std::int64_t> page) {
  const Tiff tiff(file);
  turn_to(tiff, page);
  const int bits = tiff.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const int format = tiff.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
  const int channels = tiff.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  const int meaning = tiff.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
  const bool is_jpeg = tiff.field<std::uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG;
  const Coding* const coding = std::ranges::find_if(
      codings, [&](const Coding& c) { return c.bits == bits && c.format == format; });
  if (coding == std::end(codings))
    file.refuse(fmt::format("has samples of {} bits, of a kind that is not read", bits));
  if (channels < 1 || channels > most_channels)
    file.refuse(fmt::format("has {} channels, but the limit is {}", channels, most_channels));
  if (tiff.field<std::uint32_t>(TIFFTAG_IMAGEDEPTH, 1) > 1)
    file.refuse("is a volume, and not an image");
  if (is_jpeg && meaning == PHOTOMETRIC_YCBCR) {
    tiff.require(TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB) == 1);
  } else if (meaning > PHOTOMETRIC_MASK) {
    file.refuse("is a TIFF image in CMYK, Lab or another colour space that is not read",
                "save it as RGB");
  }

  Raster raster = {read_samples(tiff, *coding, channels), bits};
  if (meaning == PHOTOMETRIC_PALETTE) {
    tiff.require(format == SAMPLEFORMAT_UINT && channels <= 2);
    raster.palette = palette_of(tiff, bits);
  }
  // Levels are given as they would be shown, with 0 as black.
  if (meaning == PHOTOMETRIC_MINISWHITE && format == SAMPLEFORMAT_UINT && channels == 1)
    raster.samples = ((std::int64_t{1} << bits) - 1) - std::move(raster.samples);
  if (as_colors) raster = in_colors(raster);
  raster.samples = upright(raster.samples, tiff.field<std::uint16_t>(TIFFTAG_ORIENTATION));
  raster.is_lossy = is_jpeg;
  return raster;
}

}  // namespace spool::detail
