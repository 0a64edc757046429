// From one number a pixel to a file's samples.

#include <algorithm>
#include <limits>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/vision.hpp"
#include "vision/raster.hpp"

namespace spool::vision {

using namespace detail;

namespace {

constexpr std::int32_t last_color = 0xFFFFFF;

/// The largest value that a mask of this format can hold.
std::int64_t checked_limit(const MaskFormat& format) {
  const int bits = format.bits;
  if (format.kind == MaskFormat::Kind::gray) {
    if (bits == 64) return std::numeric_limits<std::int64_t>::max();
    if (bits == 32) return std::numeric_limits<std::int32_t>::max();
    if (bits == 1 || bits == 2 || bits == 4 || bits == 8 || bits == 16) return (1 << bits) - 1;
    fail<ValueError>(fmt::format("bits is {}, but must be 1, 2, 4, 8, 16, 32 or 64", bits));
  }
  if (bits != 8) fail<ValueError>(fmt::format("bits is {}, but must be 8", bits));
  if (format.kind == MaskFormat::Kind::color) return last_color;
  const auto is_color = [](std::int32_t c) { return c >= 0 && c <= last_color; };
  if (format.palette.empty() || format.palette.size() > 256 ||
      !std::ranges::all_of(format.palette, is_color)) {
    fail<ValueError>("a palette must have 1 to 256 colours, each from 0x000000 to 0xFFFFFF");
  }
  return std::ssize(format.palette) - 1;
}

Tensor split_colors(const Tensor& colors) {
  Tensor planes = blank({3, colors.size(0), colors.size(1)}, DType::uint8);
  require_values(colors);
  const auto* const from = address<std::int32_t>(colors);
  auto* to = address<std::uint8_t>(planes);
  for (const int shift : {16, 8, 0}) {
    to = std::transform(from, from + colors.numel(), to, [&](std::int32_t color) {
      return static_cast<std::uint8_t>(color >> shift);
    });
  }
  return planes;
}

Raster raster_of(const Mask& mask) {
  require_defined("values", mask.values);
  const Details shown = {{{"values", mask.values}}};
  if (is_floating_point(mask.values.dtype()))
    fail<DTypeError>("values must be integers or booleans", shown);
  if (mask.values.dim() != 2) fail<ShapeError>("values must be [H, W]", shown);
  if (mask.values.numel() == 0) fail<ShapeError>("values is empty", shown);
  require_text(mask.comment);
  const int bits = mask.format.bits;
  const std::int64_t most = checked_limit(mask.format);
  Raster raster = {.samples = {},
                   .bits = bits,
                   .is_signed = bits >= 32,
                   .is_color = mask.format.kind == MaskFormat::Kind::color,
                   .comment = mask.comment};
  require_levels("values", mask.values, raster.is_signed ? -most - 1 : 0, most);

  const DType dtype = bits == 64 ? DType::int64 : most > 255 ? DType::int32 : DType::uint8;
  const Tensor values = mask.values.to(Device::cpu()).to(dtype).contiguous();
  raster.samples = raster.is_color ? split_colors(values) : values.unsqueeze(0);
  if (mask.format.kind == MaskFormat::Kind::palette) raster.palette = mask.format.palette;
  return raster;
}

}  // namespace

void write_mask(const std::string& path, const Mask& mask, Location where) {
  const Call call("write_mask", where);
  const Raster raster = raster_of(mask);
  if (raster.bits > 16) {
    fail<ValueError>(fmt::format("bits is {}, but a PNG holds at most 16", raster.bits),
                     {.fix = "write it with write_tiff_mask"});
  }
  write_whole(path, png_bytes(raster));
}

void write_tiff_mask(const std::string& path, const Mask& mask, const WriteTiffOptions& options,
                     Location where) {
  const Call call("write_tiff_mask", where);
  Raster raster = raster_of(mask);
  raster.placement = options.placement;
  write_whole(path, tiff_bytes(raster));
}

}  // namespace spool::vision
