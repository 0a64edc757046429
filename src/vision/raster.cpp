#include "vision/raster.hpp"

#include <array>

#include "core/fail.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::detail {

void require_plausible(const InputFile& file, std::uint64_t width, std::uint64_t height,
                       double pixels_per_byte) {
  constexpr std::uint64_t most_pixels = std::uint64_t{1} << 30;
  const double pixels = static_cast<double>(width) * static_cast<double>(height);
  if (pixels == 0) file.refuse("has no pixels");
  if (pixels > most_pixels)
    file.refuse(fmt::format("is {}x{}, over the limit of {} pixels", width, height, most_pixels));
  if (pixels > pixels_per_byte * static_cast<double>(file.size()))
    file.refuse(fmt::format("is damaged: it is too short to hold {}x{} pixels", width, height));
}

Tensor upright(const Tensor& samples, int orientation) {
  if (orientation < 2 || orientation > 8) return samples;
  // The last four are the first four again, of the transposed image.
  const std::array<Dims, 4> flips = {Dims(), Dims(2), Dims(1, 2), Dims(1)};
  const Dims& dims = flips.at((orientation - 1) % 4);
  const Tensor turned = orientation > 4 ? samples.transpose(1, 2) : samples;
  return dims.empty() ? turned : flip(turned, dims);
}

}  // namespace spool::detail
