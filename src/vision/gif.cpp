#include <cstring>
#include <memory>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "vision/raster.hpp"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_GIF
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition)
// Zeroed, since a damaged file can leave parts unwritten.
#define STBI_MALLOC(bytes) std::calloc(bytes, 1)
#define STBI_REALLOC std::realloc
#define STBI_FREE std::free
#include <stb/stb_image.h>

namespace spool::detail {
namespace {

/// stb_image reads zeros past the end of a file, so it is fed by callbacks that notice.
struct Feed {
  static int read(void* self, char* to, int wanted) {
    auto& feed = *static_cast<Feed*>(self);
    const std::size_t count = feed.rest.copy(to, wanted);
    feed.ran_out = feed.ran_out || count == 0;
    feed.rest.remove_prefix(count);
    return static_cast<int>(count);
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<Feed*>(self)->rest;
    rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
  }
  static int is_at_end(void* self) { return static_cast<Feed*>(self)->rest.empty() ? 1 : 0; }

  std::string_view rest;
  bool ran_out = false;
};

}  // namespace

Raster decode_gif(const Source& source, std::string_view bytes) {
  constexpr stbi_io_callbacks callbacks = {Feed::read, Feed::skip, Feed::is_at_end};
  const auto refuse = [&](const char* reason) {
    if (std::strcmp(reason, "outofmem") == 0)
      fail<MemoryError>("the host has no room to decode the image");
    source.refuse(fmt::format("is a damaged or unusual GIF image: {}", reason));
  };
  const auto reason = [] {
    return stbi_failure_reason() != nullptr ? stbi_failure_reason() : "it has no image";
  };

  int width = 0;
  int height = 0;
  int channels = 0;
  Feed header{bytes};
  if (stbi_info_from_callbacks(&callbacks, &header, &width, &height, &channels) == 0)
    refuse(reason());
  // A code of 12 bits in a GIF stands for at most 4,096 pixels.
  source.require_plausible(width, height, 4096);

  Feed feed{bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &feed, &width, &height, &channels, 0), stbi_image_free);
  if (feed.ran_out) refuse("it is cut short");
  if (!pixels) refuse(reason());
  const Tensor samples = blank({channels, height, width}, DType::uint8);
  for (std::int64_t y = 0; y < height; ++y) {
    const stbi_uc* const row = pixels.get() + (y * width * channels);
    store_row(address<std::uint8_t>(samples), samples.shape(), y,
              [&](std::int64_t i) { return row[i]; });
  }
  Raster raster = {.samples = samples, .is_color = true};
  if (channels == 4) raster.alpha = 3;
  return raster;
}

}  // namespace spool::detail
