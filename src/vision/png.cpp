// libpng reports errors by longjmp, which runs no destructors. So each group of its calls runs
// inside `attempt`, and owns nothing.

#include <png.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <new>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "io/file.hpp"
#include "vision/raster.hpp"

namespace spool::detail {
namespace {

constexpr const char* comment_key = "Comment";
/// Deflate cannot shrink anything by more than this, so a header that claims more is lying.
constexpr double best_compression = 1032;

/// libpng's state for one file in one direction.
class Codec {
 public:
  explicit Codec(bool reading) : reading_(reading) {
    const auto create = reading ? png_create_read_struct : png_create_write_struct;
    png = create(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (info != nullptr) return;
    destroy();
    fail<MemoryError>("there is no memory to start libpng");
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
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
  bool was_read = true;
  try {
    static_cast<InputFile*>(png_get_io_ptr(png))->read(to, count);
  } catch (const std::exception&) {
    was_read = false;  // A longjmp may not leave a handler.
  }
  if (!was_read) png_error(png, "it is cut short");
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

}  // namespace

Raster decode_png(InputFile& file, bool as_colors) {
  Codec codec(true);
  png_structp png = codec.png;
  png_infop info = codec.info;
  const auto run = [&](const auto& calls) {
    if (!codec.attempt(calls))
      file.refuse(fmt::format("is a damaged PNG image: {}", codec.problem()));
  };

  run([&] {
    png_set_read_fn(png, &file, read_bytes);
    png_read_info(png, info);
  });
  const std::uint64_t height = png_get_image_height(png, info);
  const std::uint64_t width = png_get_image_width(png, info);
  require_plausible(
      file, width, height,
      best_compression * 8 / (png_get_bit_depth(png, info) * png_get_channels(png, info)));

  Raster raster = {.samples = {}, .bits = png_get_bit_depth(png, info)};
  if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE && !as_colors) {
    png_colorp colors = nullptr;
    int count = 0;
    png_get_PLTE(png, info, &colors, &count);
    for (const png_color& c : std::span(colors, count))
      raster.palette.push_back((c.red * 65536) + (c.green * 256) + c.blue);
  }
  png_textp texts = nullptr;
  const int text_count = png_get_text(png, info, &texts, nullptr);
  for (const png_text& text : std::span(texts, text_count)) {
    if (text.key == std::string_view(comment_key)) raster.comment = text.text;
  }
  if (as_colors || !raster.palette.empty()) raster.bits = std::max(raster.bits, 8);
  int passes = 1;
  run([&] {
    as_colors ? png_set_expand(png) : png_set_packing(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });

  raster.samples = blank({png_get_channels(png, info), height, width},
                         raster.bits == 16 ? DType::int32 : DType::uint8);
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
  run([&] { png_read_end(png, nullptr); });
  const auto beyond_palette = [&](std::uint8_t index) { return index >= raster.palette.size(); };
  if (!raster.palette.empty() &&
      std::ranges::any_of(raster.samples.data<std::uint8_t>(), beyond_palette)) {
    file.refuse("is a damaged PNG image: a pixel is not in its palette");
  }
  return raster;
}

void encode_png(const std::string& path, const Raster& raster) {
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
  if (!done)
    fail<FileError>(fmt::format("{} cannot be written as a PNG image: {}", path, codec.problem()));
  OutputFile file(path);
  file.write(contents.data(), contents.size());
  file.commit();
}

}  // namespace spool::detail
