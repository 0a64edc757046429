// BMP by SDL, whose surfaces need no `SDL_Init`. It allocates whatever a header asks for, and reads
// a coding that it does not know as plain pixels, so the header is checked first.

#include <SDL_error.h>
#include <SDL_surface.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "vision/raster.hpp"

namespace spool::detail {
namespace {

using Surface = std::unique_ptr<SDL_Surface, void (*)(SDL_Surface*)>;

enum BmpCoding : std::uint8_t { plain, runs_of_8_bits, runs_of_4_bits, bit_fields };
/// A run takes two bytes, and has at most 255 pixels.
constexpr double run_pixels_per_byte = 128;

[[noreturn]] void refuse(const Source& source, std::string_view reason) {
  if (reason == "Out of memory") fail<MemoryError>("the host has no room to decode the image");
  source.refuse(fmt::format("is a damaged or unusual BMP image: {}", reason));
}

void check_header(const Source& source, std::string_view bytes) {
  const auto field = [&](std::size_t at, std::size_t size) {
    if (at + size > bytes.size()) refuse(source, "it is cut short");
    std::uint32_t value = 0;
    while (size-- > 0) value = (value << 8U) | static_cast<std::uint8_t>(bytes[at + size]);
    return value;
  };
  const bool is_os2 = field(14, 4) == 12;
  const std::uint32_t width = field(18, is_os2 ? 2 : 4);
  // It is negative if the top row comes first.
  const std::int64_t height = static_cast<std::int32_t>(is_os2 ? field(20, 2) : field(22, 4));
  const std::uint32_t bits = field(is_os2 ? 24 : 28, 2);
  const std::uint32_t coding = is_os2 ? 0 : field(30, 4);
  const bool has_runs = height >= 0 && ((coding == runs_of_8_bits && bits == 8) ||
                                        (coding == runs_of_4_bits && bits == 4));
  if (!has_runs && !(coding == plain && bits > 0) && !(coding == bit_fields && bits >= 16))
    refuse(source, fmt::format("it has coding {} with {} bits", coding, bits));
  source.require_plausible(width, std::abs(height), has_runs ? run_pixels_per_byte : 8.0 / bits);
  // SDL counts a surface's bytes, and the file's, in an int.
  if (!std::in_range<int>(std::max<std::uint64_t>(bytes.size(), std::abs(height) * 4 * width)))
    source.refuse("is a BMP image of over 2 GiB", "save it as a TIFF");
}

const std::uint8_t* row_of(const SDL_Surface& surface, std::int64_t y) {
  return static_cast<const std::uint8_t*>(surface.pixels) + (y * surface.pitch);
}

/// SDL checks this only where there are no runs.
void check_palette(const Source& source, const SDL_Surface& surface) {
  if (surface.format->format != SDL_PIXELFORMAT_INDEX8) return;
  for (std::int64_t y = 0; y < surface.h; ++y) {
    const std::uint8_t* const row = row_of(surface, y);
    if (*std::max_element(row, row + surface.w) >= surface.format->palette->ncolors)
      refuse(source, "a pixel is not in its palette");
  }
}

}  // namespace

Raster decode_bmp(const Source& source, std::string_view bytes) {
  check_header(source, bytes);
  SDL_ClearError();
  Surface surface(
      SDL_LoadBMP_RW(SDL_RWFromConstMem(bytes.data(), static_cast<int>(bytes.size())), 1),
      SDL_FreeSurface);
  if (!surface) refuse(source, SDL_GetError());
  check_palette(source, *surface);
  const bool has_alpha = surface->format->Amask != 0;
  surface.reset(SDL_ConvertSurfaceFormat(
      surface.get(), has_alpha ? SDL_PIXELFORMAT_RGBA32 : SDL_PIXELFORMAT_RGB24, 0));
  if (!surface) refuse(source, SDL_GetError());

  Raster raster = {.samples = blank({has_alpha ? 4 : 3, surface->h, surface->w}, DType::uint8),
                   .is_color = true};
  if (has_alpha) raster.alpha = 3;
  for (std::int64_t y = 0; y < surface->h; ++y) {
    const std::uint8_t* const row = row_of(*surface, y);
    store_row(address<std::uint8_t>(raster.samples), raster.samples.shape(), y,
              [&](std::int64_t i) { return row[i]; });
  }
  return raster;
}

}  // namespace spool::detail
