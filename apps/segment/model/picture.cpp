#include "model/picture.hpp"

#include <cstring>
#include <spool/cpu.hpp>
#include <spool/ops/elementwise.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/reduction.hpp>

namespace spool::segment {
namespace {

Tensor without_channel(const Tensor& pixels, std::int64_t channel) {
  const Tensor before = pixels.slice(0, 0, channel);
  return channel + 1 == pixels.size(0) ? before : cat({before, pixels.slice(0, channel + 1)});
}

}  // namespace

Picture::Picture(vision::Image image, Bands bands) : file(std::move(image)) {
  Tensor& pixels = file.pixels;
  if (pixels.dtype() == DType::boolean) pixels = pixels.to(DType::uint8);
  if (pixels.dtype() == DType::float16 || pixels.dtype() == DType::bfloat16)
    pixels = pixels.to(DType::float32);
  if (file.alpha && bands != Bands::with_alpha) {
    const Tensor alpha = pixels.select(0, *file.alpha);
    channels.dropped_alpha = (amin(alpha) != amax(alpha)).item<bool>();
    pixels = without_channel(pixels, *file.alpha);
  }
  channels.dropped_bands = bands == Bands::visible && (pixels.size(0) == 2 || pixels.size(0) == 4);
  if (channels.dropped_bands) pixels = pixels.slice(0, 0, pixels.size(0) - 1);
  pixels = pixels.contiguous();

  if (pixels.size(0) == 3) {
    visit([&](const auto& samples) {
      const std::size_t bytes = 2 * samples.pixels * sizeof *samples.planes;
      channels.was_triple =
          std::memcmp(samples.planes, samples.planes + samples.pixels, bytes) == 0;
    });
  }
  if (channels.was_triple) pixels = pixels.slice(0, 0, 1).contiguous();
  channels.count = pixels.size(0);
  channels.is_color = file.is_color && channels.count >= 3;
  channels.bits = is_floating_point(pixels.dtype()) ? 0 : std::max(file.bits, 8);

  // In 8 bits every value is also a real one, so it means no data only where all bands have it.
  if (file.no_data && pixels.dtype() == DType::uint8 && *file.no_data >= 0 &&
      *file.no_data <= 255) {
    const Tensor has_data = any(pixels != static_cast<int>(*file.no_data), 0);
    file.valid = file.valid.defined() ? logical_and(file.valid, has_data) : has_data;
    file.no_data.reset();
  }
  if (file.valid.defined()) file.valid = file.valid.contiguous();
}

void release_spare_memory() {
  if (cpu::memory_stats().cached_bytes > std::size_t{128} << 20) cpu::empty_cache();
}

}  // namespace spool::segment
