// Between a file's own numbers and the images that users want.

#include "core/fail.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/tape.hpp"
#include "spool/vision.hpp"
#include "vision/raster.hpp"

namespace spool::vision {

using namespace detail;

namespace {

/// The weights of ITU-R 601, rounded to the nearest level.
Tensor luma_of(const Tensor& rgb) {
  const auto channel = [&](std::int64_t c) { return rgb.slice(0, c, c + 1).to(DType::float64); };
  const Tensor luma = ((channel(0) * 299) + (channel(1) * 587) + (channel(2) * 114)) / 1000;
  return (is_floating_point(rgb.dtype()) ? luma : floor(luma + 0.5)).to(rgb.dtype());
}

Tensor in_mode(const std::string& path, const Raster& raster, ImageMode mode) {
  if (mode == ImageMode::unchanged) return raster.samples;
  const std::int64_t bands = std::ssize(raster.data_bands());
  if ((bands != 1 && bands != 3) || raster.alpha.value_or(bands) != bands) {
    fail<FileError>(
        fmt::format("{} has {} bands of data, so it is not grey or in colours", path, bands),
        {.fix = "read it with ImageMode::unchanged, and pick the bands that you want"});
  }
  const Tensor data = raster.samples.slice(0, 0, bands);
  if (mode == ImageMode::rgb) return data.expand({3, -1, -1});
  return bands == 1 ? data : luma_of(data);
}

Raster png_raster(const Tensor& image) {
  require_defined("image", image);
  const std::vector<Shown> shown = {{"image", image}};
  if (image.dtype() != DType::uint8 && image.dtype() != DType::int32) {
    fail<DTypeError>(
        fmt::format("image is {}, but must be uint8, or int32 for 16 bits", image.dtype()),
        {shown, "scale it to the range 0 to 255, then convert it with .to(DType::uint8)"});
  }
  const Tensor planes = image.dim() == 2 ? image.unsqueeze(0) : image;
  if (planes.dim() != 3 || planes.size(0) > 4 || planes.numel() == 0) {
    fail<ShapeError>("image must be [H, W], or [C, H, W] with 1 to 4 channels, and not empty",
                     {shown});
  }
  if (image.dtype() == DType::int32) require_levels("image", image, 0, 65535);
  return {planes.contiguous().to(Device::cpu()), image.dtype() == DType::uint8 ? 8 : 16};
}

}  // namespace

Tensor read_image(const std::string& path, const ReadImageOptions& options, Location where) {
  const Call call("read_image", where);
  const NoGrad unrecorded;
  const Raster raster = decode(path, true, options.page);
  return upright(in_mode(path, raster, options.mode), raster.orientation);
}

Image load_image(const std::string& path, Location where) {
  const Call call("load_image", where);
  const NoGrad unrecorded;
  const Raster raster = decode(path, true, std::nullopt);
  return {.pixels = upright(raster.samples, raster.orientation),
          .is_color = raster.is_color,
          .alpha = raster.alpha,
          .bits = raster.bits,
          .no_data = raster.no_data,
          .valid = upright(raster.valid, raster.orientation),
          .orientation = raster.orientation,
          .is_tiff = raster.placement != nullptr,
          .comment = raster.comment,
          .placement = raster.placement};
}

Tensor decode_png(std::string_view bytes, Location where) {
  const Call call("decode_png", where);
  const NoGrad unrecorded;
  const Raster raster = detail::decode_png({"bytes", bytes.size()}, bytes, true);
  return upright(raster.samples, raster.orientation);
}

Tensor turn_upright(const Tensor& pixels, int orientation, Location where) {
  const Call call("turn_upright", where);
  require_defined("pixels", pixels);
  if (pixels.dim() < 2) fail<ShapeError>("pixels must be [..., H, W]", {{{"pixels", pixels}}});
  if (orientation < 1 || orientation > 8)
    fail<ValueError>(fmt::format("orientation is {}, but must be from 1 to 8", orientation));
  return upright(pixels, orientation);
}

std::string encode_png(const Tensor& image, Location where) {
  const Call call("encode_png", where);
  return png_bytes(png_raster(image));
}

void write_png(const std::string& path, const Tensor& image, Location where) {
  const Call call("write_png", where);
  write_whole(path, png_bytes(png_raster(image)));
}

void write_tiff(const std::string& path, const Tensor& image, const WriteTiffOptions& options,
                Location where) {
  const Call call("write_tiff", where);
  const NoGrad unrecorded;
  require_defined("image", image);
  require_text(options.comment);
  const Tensor planes = image.dim() == 2 ? image.unsqueeze(0) : image;
  if (planes.dim() != 3 || planes.numel() == 0)
    fail<ShapeError>("image must be [H, W] or [C, H, W], and not empty", {{{"image", image}}});
  DType dtype = image.dtype();
  if (dtype == DType::boolean) dtype = DType::uint8;
  if (dtype == DType::bfloat16) dtype = DType::float32;
  write_whole(path, tiff_bytes({.samples = planes.to(Device::cpu()).to(dtype).contiguous(),
                                .bits = static_cast<int>(8 * element_size(dtype)),
                                .is_signed = dtype != DType::uint8,
                                .placement = options.placement,
                                .comment = options.comment}));
}

}  // namespace spool::vision
