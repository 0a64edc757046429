// libpng reports errors by longjmp, which runs no destructors. So each group of its calls runs
// inside `attempt`, and owns nothing.

#include "vision/png.hpp"

#include <png.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <new>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "io/file.hpp"

namespace spool::detail {
namespace {

constexpr const char* comment_key = "Comment";
constexpr std::uint64_t most_pixels = std::uint64_t{1} << 30;
/// Deflate cannot shrink anything by more than this, so a header that claims more is lying.
constexpr std::uint64_t best_compression = 1032;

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
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it is cut short");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

void write_bytes(png_structp png, png_bytep from, std::size_t count) {
  bool stored = true;
  try {
    static_cast<std::string*>(png_get_io_ptr(png))
        ->append(reinterpret_cast<const char*>(from), count);
  } catch (const std::bad_alloc&) {
    stored = false;  // A longjmp may not leave a handler.
  }
  if (!stored) png_error(png, "out of memory");
}

/// The whole file, if it starts as a PNG does.
std::string read_png_file(InputFile& file) {
  std::string bytes(std::min<std::uint64_t>(file.size(), 8), '\0');
  file.read(bytes.data(), bytes.size());
  if (bytes != "\x89PNG\r\n\x1a\n") {
    const char* kind = bytes.empty() ? "is empty" : "is not a PNG image";
    if (bytes.starts_with("\xff\xd8\xff")) kind = "is a JPEG image";
    if (bytes.starts_with("II*") || bytes.starts_with(std::string_view("MM\0*", 4)))
      kind = "is a TIFF image";
    file.refuse(kind, "only PNG images can be read; convert it");
  }
  bytes.resize(file.size());
  file.read(bytes.data() + 8, bytes.size() - 8);
  return bytes;
}

std::vector<png_bytep> rows_of(const Tensor& bytes) {
  std::vector<png_bytep> rows(bytes.size(0));
  for (std::int64_t y = 0; y < bytes.size(0); ++y)
    rows[y] = address<png_byte>(bytes) + (y * (bytes.numel() / bytes.size(0)));
  return rows;
}

/// Big-endian pairs of bytes [H, W, 2 * C] as int32 [H, W, C].
Tensor join_bytes(const Tensor& bytes) {
  Tensor samples =
      allocate({bytes.size(0), bytes.size(1), bytes.size(2) / 2}, DType::int32, Device::cpu());
  const auto* from = address<std::uint8_t>(bytes);
  auto* to = address<std::int32_t>(samples);
  for (std::int64_t i = 0; i < samples.numel(); ++i)
    to[i] = (from[2 * i] * 256) + from[(2 * i) + 1];
  return samples;
}

Tensor split_bytes(const Tensor& samples) {
  Tensor bytes = allocate({samples.size(0), samples.size(1), samples.size(2) * 2}, DType::uint8,
                          Device::cpu());
  const auto* from = address<std::int32_t>(samples);
  auto* to = address<std::uint8_t>(bytes);
  for (std::int64_t i = 0; i < samples.numel(); ++i) {
    to[2 * i] = static_cast<std::uint8_t>(from[i] / 256);
    to[(2 * i) + 1] = static_cast<std::uint8_t>(from[i]);
  }
  return bytes;
}

}  // namespace

Raster decode_png(const std::string& path, bool as_colors) {
  InputFile file(path);
  const std::string contents = read_png_file(file);
  std::string_view rest = contents;
  Codec codec(true);
  png_structp png = codec.png;
  png_infop info = codec.info;
  const auto run = [&](const auto& calls) {
    if (!codec.attempt(calls))
      file.refuse(fmt::format("is a damaged PNG image: {}", codec.problem()));
  };

  run([&] {
    png_set_read_fn(png, &rest, read_bytes);
    png_read_info(png, info);
  });
  const std::uint64_t height = png_get_image_height(png, info);
  const std::uint64_t width = png_get_image_width(png, info);
  if (height * width > most_pixels)
    file.refuse(fmt::format("is {}x{}, over the limit of {} pixels", width, height, most_pixels));
  if (height * png_get_rowbytes(png, info) > best_compression * contents.size()) {
    file.refuse(
        fmt::format("is a damaged PNG image: it is too short to hold {}x{} pixels", width, height));
  }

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
  run([&] {
    as_colors ? png_set_expand(png) : png_set_packing(png);
    png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });

  const Tensor bytes =
      allocate({height, width, png_get_rowbytes(png, info) / width}, DType::uint8, Device::cpu());
  std::vector<png_bytep> rows = rows_of(bytes);
  run([&] {
    png_read_image(png, rows.data());
    png_read_end(png, nullptr);
  });
  raster.samples = raster.bits == 16 ? join_bytes(bytes) : bytes;
  const auto beyond_palette = [&](std::uint8_t index) { return index >= raster.palette.size(); };
  if (!raster.palette.empty() && std::ranges::any_of(bytes.data<std::uint8_t>(), beyond_palette)) {
    file.refuse("is a damaged PNG image: a pixel is not in its palette");
  }
  return raster;
}

void encode_png(const std::string& path, const Raster& raster) {
  constexpr std::array types = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGB_ALPHA};
  const Shape& shape = raster.samples.shape();
  const int type = raster.palette.empty() ? types.at(shape[2] - 1) : PNG_COLOR_TYPE_PALETTE;
  const auto height = static_cast<png_uint_32>(std::min<std::int64_t>(shape[0], PNG_UINT_31_MAX));
  const auto width = static_cast<png_uint_32>(std::min<std::int64_t>(shape[1], PNG_UINT_31_MAX));
  const Tensor bytes = raster.bits == 16 ? split_bytes(raster.samples) : raster.samples;
  std::vector<png_bytep> rows = rows_of(bytes);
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
    png_set_rows(codec.png, codec.info, rows.data());
    png_write_png(codec.png, codec.info, PNG_TRANSFORM_PACKING, nullptr);
  });
  if (!done)
    fail<FileError>(fmt::format("{} cannot be written as a PNG image: {}", path, codec.problem()));
  OutputFile file(path);
  file.write(contents.data(), contents.size());
  file.commit();
}

}  // namespace spool::detail
