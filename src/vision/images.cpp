// Between a file's own numbers and the tensors that users want.

#include <algorithm>

#include "ops/op.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/vision.hpp"
#include "vision/png.hpp"

namespace spool::vision {

using namespace detail;

namespace {

constexpr std::int32_t last_color = 0xFFFFFF;

/// A weighted sum of the first three channels of [H, W, C].
Tensor mix(const Tensor& samples, std::int32_t red, std::int32_t green, std::int32_t blue) {
  const auto channel = [&](std::int64_t c) { return samples.select(2, c).to(DType::int32); };
  return (channel(0) * red) + (channel(1) * green) + (channel(2) * blue);
}

void require_levels(const Op& op, const char* name, const Tensor& t, std::int32_t most) {
  const Outliers outliers = op.backend().find_outliers(t, {0, static_cast<double>(most)});
  if (outliers.count == 0) return;
  op.fail<ValueError>(fmt::format("{}{} is outside what the file can hold (0 to {})", name,
                                  index_of(outliers.first, t.shape()), most));
}

/// The largest value that a mask of this format can hold.
std::int32_t checked_limit(const Op& op, const MaskFormat& format) {
  const bool is_gray = format.kind == MaskFormat::Kind::gray;
  const int bits = format.bits;
  if (bits != 8 && !(is_gray && (bits == 1 || bits == 2 || bits == 4 || bits == 16))) {
    op.fail<ValueError>(
        fmt::format("bits is {}, but must be {}", bits, is_gray ? "1, 2, 4, 8 or 16" : "8"));
  }
  if (format.kind != MaskFormat::Kind::palette) return is_gray ? (1 << bits) - 1 : last_color;
  const auto is_color = [](std::int32_t c) { return c >= 0 && c <= last_color; };
  if (format.palette.empty() || format.palette.size() > 256 ||
      !std::ranges::all_of(format.palette, is_color)) {
    op.fail<ValueError>("a palette must have 1 to 256 colours, each from 0x000000 to 0xFFFFFF");
  }
  return static_cast<std::int32_t>(format.palette.size()) - 1;
}

}  // namespace

Tensor read_image(const std::string& path, const ReadImageOptions& options, Location where) {
  const Call call("read_image", where);
  Tensor samples = decode_png(path, true).samples;
  const bool has_color = samples.size(2) >= 3;
  if (options.mode == ImageMode::rgb) {
    samples = has_color ? samples.slice(2, 0, 3) : samples.slice(2, 0, 1).expand({-1, -1, 3});
  } else if (options.mode == ImageMode::gray && has_color) {
    // The weights of ITU-R 601, rounded to the nearest level.
    samples = ((mix(samples, 299, 587, 114) + 500).to(DType::float64) / 1000)
                  .to(samples.dtype())
                  .unsqueeze(2);
  } else if (options.mode == ImageMode::gray) {
    samples = samples.slice(2, 0, 1);
  }
  return samples.permute({2, 0, 1}).contiguous();
}

void write_png(const std::string& path, const Tensor& image, Location where) {
  const Op op("write_png", where, {{"image", image}});
  if (image.dtype() != DType::uint8 && image.dtype() != DType::int32) {
    op.fail<DTypeError>(
        fmt::format("image is {}, but must be uint8, or int32 for 16 bits", image.dtype()),
        "scale it to the range 0 to 255, then convert it with .to(DType::uint8)");
  }
  const Tensor planes = image.dim() == 2 ? image.unsqueeze(0) : image;
  if (planes.dim() != 3 || planes.size(0) > 4 || planes.numel() == 0) {
    op.fail<ShapeError>("image must be [H, W], or [C, H, W] with 1 to 4 channels, and not empty");
  }
  if (image.dtype() == DType::int32) require_levels(op, "image", image, 65535);
  encode_png(path, {planes.permute({1, 2, 0}).contiguous().to(Device::cpu()),
                    image.dtype() == DType::uint8 ? 8 : 16});
}

Mask read_mask(const std::string& path, Location where) {
  const Call call("read_mask", where);
  const Raster raster = decode_png(path, false);
  if (raster.samples.size(2) < 3) {
    const auto kind = raster.palette.empty() ? MaskFormat::Kind::gray : MaskFormat::Kind::palette;
    return {raster.samples.select(2, 0).to(DType::int32).contiguous(),
            {kind, raster.bits, raster.palette},
            raster.comment};
  }
  if (raster.bits == 16) {
    fail<FileError>(fmt::format("{} has 16-bit colours, which a mask cannot hold", path),
                    {.fix = "save it as grey, or with 8-bit colours"});
  }
  return {mix(raster.samples, 65536, 256, 1), {.kind = MaskFormat::Kind::color}, raster.comment};
}

void write_mask(const std::string& path, const Mask& mask, Location where) {
  const Op op("write_mask", where, {{"values", mask.values}});
  if (is_floating_point(mask.values.dtype()))
    op.fail<DTypeError>("values must be integers or booleans");
  op.require_rank("values", mask.values, 2, "[H, W]");
  if (mask.values.numel() == 0) op.fail<ShapeError>("values is empty");
  require_levels(op, "values", mask.values, checked_limit(op, mask.format));

  Tensor samples = mask.values.to(Device::cpu()).to(DType::int32).unsqueeze(2);
  if (mask.format.kind == MaskFormat::Kind::color) {
    // Exact in float32. The conversion below keeps each quotient's lowest byte.
    samples = cat({samples / 65536, samples / 256, samples / 1}, 2).to(DType::int32);
  }
  Raster raster = {samples.to(mask.format.bits == 16 ? DType::int32 : DType::uint8).contiguous(),
                   mask.format.bits};
  if (mask.format.kind == MaskFormat::Kind::palette) raster.palette = mask.format.palette;
  raster.comment = mask.comment;
  encode_png(path, raster);
}

}  // namespace spool::vision
