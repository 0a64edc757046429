#include "vision/raster.hpp"

#include <array>

#include "core/fail.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {

std::vector<std::int64_t> Raster::data_bands() const {
  std::vector<std::int64_t> bands;
  for (std::int64_t c = 0; c < samples.size(0); ++c) {
    if (c != alpha) bands.push_back(c);
  }
  return bands;
}

void Source::refuse(std::string_view problem, std::string fix) const {
  fail<FileError>(fmt::format("{} {}", name, problem), {.fix = std::move(fix)});
}

void Source::require_plausible(std::uint64_t width, std::uint64_t height,
                               double pixels_per_byte) const {
  constexpr std::uint64_t most_pixels = std::uint64_t{1} << 30;
  const double pixels = static_cast<double>(width) * static_cast<double>(height);
  if (pixels == 0) refuse("has no pixels");
  if (pixels > most_pixels)
    refuse(fmt::format("is {}x{}, over the limit of {} pixels", width, height, most_pixels));
  if (pixels > pixels_per_byte * static_cast<double>(size))
    refuse(fmt::format("is damaged: it is too short to hold {}x{} pixels", width, height));
}

void write_whole(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes.data(), bytes.size());
  file.commit();
}

void require_defined(const char* name, const Tensor& t) {
  if (!t.defined()) {
    fail<ValueError>(fmt::format("{} is undefined", name),
                     {.fix = "it was never given a value, or was moved from"});
  }
}

void require_levels(const char* name, const Tensor& t, std::int64_t least, std::int64_t most) {
  if (amin(t).item<std::int64_t>() >= least && amax(t).item<std::int64_t>() <= most) return;
  const Tensor levels = t.to(DType::int64);
  auto first = argmax((levels < least || levels > most).to(DType::uint8)).item<std::int64_t>();
  Shape index = t.shape();
  for (std::size_t d = index.size(); d-- > 0; first /= t.shape()[d])
    index[d] = first % t.shape()[d];
  fail<ValueError>(
      fmt::format("{}{} is outside what the file can hold ({} to {})", name, index, least, most),
      {{{name, t}}});
}

void require_text(const std::string& comment) {
  if (comment.find('\0') != std::string::npos)
    fail<ValueError>("comment has a null character, at which the file's text would end");
}

Tensor upright(const Tensor& samples, int orientation) {
  if (!samples.defined()) return samples;
  // The last four are the first four again, of the transposed image.
  const std::array<Dims, 4> flips = {Dims(), Dims(-1), Dims(-2, -1), Dims(-2)};
  const Dims& dims = flips.at((orientation - 1) % 4);
  const Tensor turned = orientation > 4 ? samples.transpose(-2, -1) : samples;
  return (dims.empty() ? turned : flip(turned, dims)).contiguous();
}

}  // namespace spool::detail
