#include "vision/volumes/formats.hpp"

#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {

void set_size(vision::VolumeGrid& grid, const InputFile& file, const Shape& size,
              std::int64_t channels) {
  constexpr std::int64_t most_samples = std::int64_t{1} << 31;
  if (std::min(std::ranges::min(size), channels) < 1) file.refuse("has no voxels");
  auto samples = static_cast<double>(channels);
  for (const std::int64_t length : size) samples *= static_cast<double>(length);
  if (samples > most_samples) {
    file.refuse(fmt::format("is {}x{}x{} with {} channel(s), over the limit of {} samples", size[2],
                            size[1], size[0], channels, most_samples));
  }
  grid.size = size;
}

void set_spacing(vision::VolumeGrid& grid, const std::array<double, 3>& spacing) {
  grid.affine = {{{spacing[0], 0, 0, 0}, {0, spacing[1], 0, 0}, {0, 0, spacing[2], 0}}};
  grid.has_orientation = false;
  grid.has_spacing = is_sound(grid.affine) && std::ranges::min(spacing) > 0;
  if (!grid.has_spacing) grid.affine = vision::VolumeGrid().affine;
}

bool is_sound(const vision::Affine& affine) {
  const auto& [a, b, c] = affine;
  double determinant = 0;
  double box = 1;
  for (std::size_t i = 0; i < 3; ++i) {
    const std::size_t j = (i + 1) % 3;
    const std::size_t k = (i + 2) % 3;
    determinant += a[i] * ((b[j] * c[k]) - (b[k] * c[j]));
    box *= std::hypot(a[i], b[i], c[i]);
  }
  return std::isfinite(a[3] + b[3] + c[3] + box) && std::abs(determinant) > 1e-3 * box;
}

void write_gzipped(OutputFile& file, std::initializer_list<std::string_view> parts) {
  constexpr std::size_t piece = std::size_t{1} << 18;
  z_stream stream{};
  if (deflateInit2(&stream, 3, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) != Z_OK)
    fail<MemoryError>("there is no memory to compress with");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, deflateEnd);
  std::vector<Bytef> packed(piece);
  const auto pack = [&](std::string_view bytes, int flush) {
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream.avail_in = static_cast<uInt>(bytes.size());
    for (stream.avail_out = 0; stream.avail_out == 0;) {
      stream.next_out = packed.data();
      stream.avail_out = piece;
      deflate(&stream, flush);
      file.write(packed.data(), piece - stream.avail_out);
    }
  };
  for (const std::string_view part : parts) {
    for (std::size_t at = 0; at < part.size(); at += piece)
      pack(part.substr(at, piece), Z_NO_FLUSH);
  }
  pack({}, Z_FINISH);
}

std::string_view bytes_of(const Tensor& contiguous) {
  require_values(contiguous);
  return {address<char>(contiguous), contiguous.numel() * element_size(contiguous.dtype())};
}

}  // namespace spool::detail
