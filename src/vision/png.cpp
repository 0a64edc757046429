// libpng reports errors by longjmp, which runs no destructors. So each group of its calls runs
// inside `attempt`, and owns nothing.

#include <png.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <new>

#include "core/fail.hpp"
#include "core/pinned.hpp"
#include "core/storage.hpp"
#include "vision/raster.hpp"

namespace spool::detail {
namespace {

constexpr const char* comment_key = "Comment";
/// Deflate cannot shrink anything by more than this, so a header that claims more is lying.
constexpr double best_compression = 1032;

/// libpng's state for one file in one direction.
class Codec : Pinned {
 public:
  explicit Codec(bool reading) : reading_(reading) {
    const auto create = reading ? png_create_read_struct : png_create_write_struct;
    png = create(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (info != nullptr) return;
    destroy();
    fail<MemoryError>("there is no memory to start libpng");
  }
  ~Codec() { destroy(); }

  /// False if libpng gave up, and `problem` then says why.
  template <class Calls>
  bool attempt(const Calls& calls) {
    if (setjmp(png_jmpbuf(png)) != 0) return false;
    calls();
    return true;
  }
  [[nodiscard]] const char* problem() const { return problem_.data(); }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  static void on_error(png_structp png, png_const_charp message) {
    auto& problem = static_cast<Codec*>(png_get_error_ptr(png))->problem_;
    std::strncpy(problem.data(), message, problem.size() - 1);
    png_longjmp(png, 1);
  }
  void destroy() {
    reading_ ? png_destroy_read_struct(&png, &info, nullptr)
             : png_destroy_write_struct(&png, &info);
  }

  bool reading_;
  std::array<char, 200> problem_{};
};

void read_bytes(png_structp png, png_bytep to, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it is cut short");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
}

void write_bytes(png_structp png, png_bytep from, std::size_t count) {
  bool stored = true;
  try {
    static_cast<std::string*>(png_get_io_ptr(png))
        ->append(reinterpret_cast<const char*>(from), count);
  } catch (const std::bad_alloc&) {
    stored = false;
  }
  if (!stored) png_error(png, "out of memory");
}

/// Samples of 16 bits are big-endian.
void unpack_row(const png_byte* row, std::int64_t y, const Tensor& samples) {
  if (samples.dtype() == DType::uint8) {
    store_row(address<std::uint8_t>(samples), samples.shape(), y,
              [&](std::int64_t i) { return row[i]; });
  } else {
    store_row(address<std::int32_t>(samples), samples.shape(), y,
              [&](std::int64_t i) { return (row[2 * i] * 256) + row[(2 * i) + 1]; });
  }
}

void pack_row(const Tensor& samples, std::int64_t y, png_byte* row) {
  const Shape& shape = samples.shape();
  const bool is_wide = samples.dtype() == DType::int32;
  const std::int64_t plane = shape[1] * shape[2];
  for (std::int64_t x = y * shape[2], end = x + shape[2]; x < end; ++x) {
    for (std::int64_t at = x; at < samples.numel(); at += plane) {
      const int value =
          is_wide ? address<std::int32_t>(samples)[at] : address<std::uint8_t>(samples)[at];
      if (is_wide) *row++ = static_cast<png_byte>(value / 256);
      *row++ = static_cast<png_byte>(value);
    }
  }
}

std::vector<std::int32_t> palette_of(const Codec& codec) {
  png_colorp colors = nullptr;
  int count = 0;
  png_get_PLTE(codec.png, codec.info, &colors, &count);
  std::vector<std::int32_t> palette;
  for (const png_color& c : std::span(colors, count))
    palette.push_back((c.red * 65536) + (c.green * 256) + c.blue);
  return palette;
}

/// The alpha of each position in a palette, or of each grey level of under 8 bits.
std::vector<std::uint8_t> opacities_of(const Codec& codec) {
  png_bytep alphas = nullptr;
  int count = 0;
  png_color_16p transparent = nullptr;
  if (png_get_tRNS(codec.png, codec.info, &alphas, &count, &transparent) == 0) return {};
  std::vector<std::uint8_t> opacities(256, 255);
  if (png_get_color_type(codec.png, codec.info) == PNG_COLOR_TYPE_PALETTE) {
    std::copy_n(alphas, std::min(count, 256), opacities.begin());
  } else {
    opacities[transparent->gray % (1U << png_get_bit_depth(codec.png, codec.info))] = 0;
  }
  return opacities;
}

/// The comment and the orientation, which may come before the pixels or after.
void read_notes(const Codec& codec, Raster& raster) {
  png_textp texts = nullptr;
  const int count = png_get_text(codec.png, codec.info, &texts, nullptr);
  for (const png_text& text : std::span(texts, count)) {
    if (text.key == std::string_view(comment_key)) raster.comment = text.text;
  }
  png_bytep exif = nullptr;
  png_uint_32 size = 0;
  if (png_get_eXIf_1(codec.png, codec.info, &size, &exif) == 0) return;
  // The chunk is a JPEG's segment without its signature.
  const std::string segment = std::string("Exif\0\0", 6).append(exif, exif + size);
  raster.orientation = exif_orientation(segment).value_or(1);
}

}  // namespace

Raster decode_png(const Source& source, std::string_view bytes, bool as_colors) {
  Codec codec(true);
  png_structp png = codec.png;
  png_infop info = codec.info;
  const auto run = [&](const auto& calls) {
    if (!codec.attempt(calls))
      source.refuse(fmt::format("is a damaged PNG image: {}", codec.problem()));
  };

  run([&] {
    png_set_read_fn(png, &bytes, read_bytes);
    png_read_info(png, info);
  });
  const std::uint64_t height = png_get_image_height(png, info);
  const std::uint64_t width = png_get_image_width(png, info);
  source.require_plausible(
      width, height,
      best_compression * 8 / (png_get_bit_depth(png, info) * png_get_channels(png, info)));

  Raster raster = {.samples = {}, .bits = png_get_bit_depth(png, info)};
  const bool has_palette = png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE;
  // Expanding changes only these numbers. To any others it just adds transparency, as alpha.
  const bool expands = as_colors || (!has_palette && raster.bits >= 8);
  if (!expands) raster.opacities = opacities_of(codec);
  if (!expands && has_palette) raster.palette = palette_of(codec);
  if (expands || has_palette) raster.bits = std::max(raster.bits, 8);
  int passes = 1;
  run([&] {
    expands ? png_set_expand(png) : png_set_packing(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });

  const int channels = png_get_channels(png, info);
  raster.is_color = channels >= 3;
  if (channels % 2 == 0) raster.alpha = channels - 1;
  raster.samples =
      blank({channels, height, width}, raster.bits == 16 ? DType::int32 : DType::uint8);
  // An interlaced image's rows are finished only by its last pass, so they are all kept until then.
  const std::size_t row_bytes = png_get_rowbytes(png, info);
  const Tensor rows = blank({passes > 1 ? height : 1, row_bytes}, DType::uint8);
  for (int pass = 1; pass <= passes; ++pass) {
    for (std::uint64_t y = 0; y < height; ++y) {
      png_byte* const row = address<png_byte>(rows) + (passes > 1 ? y * row_bytes : 0);
      run([&] { png_read_row(png, row, nullptr); });
      if (pass == passes) unpack_row(row, static_cast<std::int64_t>(y), raster.samples);
    }
  }
  run([&] { png_read_end(png, info); });
  read_notes(codec, raster);
  const auto beyond_palette = [&](std::uint8_t index) { return index >= raster.palette.size(); };
  if (!raster.palette.empty() &&
      std::ranges::any_of(raster.samples.data<std::uint8_t>(), beyond_palette)) {
    source.refuse("is a damaged PNG image: a pixel is not in its palette");
  }
  return raster;
}

std::string png_bytes(const Raster& raster) {
  constexpr std::array types = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGB_ALPHA};
  const Shape& shape = raster.samples.shape();
  const int type = raster.palette.empty() ? types.at(shape[0] - 1) : PNG_COLOR_TYPE_PALETTE;
  const auto height = static_cast<png_uint_32>(std::min<std::int64_t>(shape[1], PNG_UINT_31_MAX));
  const auto width = static_cast<png_uint_32>(std::min<std::int64_t>(shape[2], PNG_UINT_31_MAX));
  std::vector<png_byte> row(2 * shape[0] * shape[2]);
  std::vector<png_color> colors;
  colors.reserve(raster.palette.size());
  for (const std::int32_t c : raster.palette) {
    colors.push_back({static_cast<png_byte>(c / 65536), static_cast<png_byte>(c / 256),
                      static_cast<png_byte>(c)});
  }

  png_text text{};
  text.compression = PNG_TEXT_COMPRESSION_NONE;
  text.key = const_cast<char*>(comment_key);
  text.text = const_cast<char*>(raster.comment.c_str());

  std::string contents;
  Codec codec(false);
  const bool done = codec.attempt([&] {
    png_set_write_fn(codec.png, &contents, write_bytes, [](png_structp) {});
    png_set_IHDR(codec.png, codec.info, width, height, raster.bits, type, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (!colors.empty())
      png_set_PLTE(codec.png, codec.info, colors.data(), static_cast<int>(colors.size()));
    if (!raster.comment.empty()) png_set_text(codec.png, codec.info, &text, 1);
    png_write_info(codec.png, codec.info);
    png_set_packing(codec.png);
    for (png_uint_32 y = 0; y < height; ++y) {
      pack_row(raster.samples, y, row.data());
      png_write_row(codec.png, row.data());
    }
    png_write_end(codec.png, nullptr);
  });
  if (!done) fail<FileError>(fmt::format("a PNG cannot hold the image: {}", codec.problem()));
  return contents;
}

}  // namespace spool::detail
