// Between a file's own numbers and the tensors that users want.

#include <algorithm>

#include "core/fail.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"
#include "spool/tape.hpp"
#include "spool/vision.hpp"
#include "vision/raster.hpp"

namespace spool::vision {

using namespace detail;

namespace {

constexpr std::int32_t last_color = 0xFFFFFF;

enum class Format : std::uint8_t { none, png, jpeg, tiff, bmp, gif };

Format format_of(InputFile& file) {
  using namespace std::string_view_literals;
  std::string start(std::min<std::uint64_t>(file.size(), 18), '\0');
  file.read(start.data(), start.size());
  file.seek(0);
  if (start.starts_with("\x89PNG\r\n\x1a\n")) return Format::png;
  if (start.starts_with("\xff\xd8\xff")) return Format::jpeg;
  if (start.starts_with("GIF87a") || start.starts_with("GIF89a")) return Format::gif;
  // Text may start with those two letters, but has no zeros where the header's size does.
  if (start.starts_with("BM") && start.size() == 18 && start.ends_with("\0\0\0"sv))
    return Format::bmp;
  for (const std::string_view magic : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (start.starts_with(magic)) return Format::tiff;
  }
  return Format::none;
}

Raster decode(const std::string& path, bool as_colors, std::optional<std::int64_t> page) {
  const NoGrad unrecorded;
  InputFile file(path);
  const Format format = format_of(file);
  if (format == Format::none)
    file.refuse(file.size() == 0 ? "is empty" : "is not a PNG, JPEG, TIFF, BMP or GIF image");
  if (format == Format::tiff) return decode_tiff(file, as_colors, page);
  if (page.value_or(0) != 0) file.refuse("is not a TIFF image, so it has only page 0");
  if (format == Format::png) return decode_png(file, as_colors);
  return format == Format::jpeg ? decode_jpeg(file)
                                : decode_bmp_or_gif(file, format == Format::gif);
}

void require_colors(const std::string& path, const Tensor& samples) {
  if (samples.size(0) > 4)
    fail<FileError>(
        fmt::format("{} has {} channels, so it is not grey or in colours", path, samples.size(0)));
}

/// A weighted sum of the first three channels.
Tensor mix(const Tensor& samples, DType dtype, int red, int green, int blue) {
  const auto channel = [&](std::int64_t c) { return samples.select(0, c).to(dtype); };
  return (channel(0) * red) + (channel(1) * green) + (channel(2) * blue);
}

/// The levels of a TIFF's wider types, which a mask must be able to hold.
Tensor as_levels(const std::string& path, const Tensor& samples) {
  const Tensor levels = samples.to(DType::int32);
  if (!all(levels == samples && levels >= 0 && levels <= 65535).item<bool>())
    fail<FileError>(fmt::format(
        "{} has values other than whole numbers from 0 to 65,535, which a mask cannot hold", path));
  return levels;
}

void require_defined(const char* name, const Tensor& t) {
  if (!t.defined()) {
    fail<ValueError>(fmt::format("{} is undefined", name),
                     {.fix = "it was never given a value, or was moved from"});
  }
}

void require_levels(const char* name, const Tensor& t, std::int32_t most) {
  if (amin(t).item<std::int64_t>() >= 0 && amax(t).item<std::int64_t>() <= most) return;
  const Tensor levels = t.to(DType::int64);
  auto first = argmax((levels < 0 || levels > most).to(DType::uint8)).item<std::int64_t>();
  Shape index = t.shape();
  for (std::size_t d = index.size(); d-- > 0; first /= t.shape()[d])
    index[d] = first % t.shape()[d];
  fail<ValueError>(
      fmt::format("{}{} is outside what the file can hold (0 to {})", name, index, most),
      {{{name, t}}});
}

/// The largest value that a mask of this format can hold.
std::int32_t checked_limit(const MaskFormat& format) {
  const bool is_gray = format.kind == MaskFormat::Kind::gray;
  const int bits = format.bits;
  if (bits != 8 && !(is_gray && (bits == 1 || bits == 2 || bits == 4 || bits == 16))) {
    fail<ValueError>(
        fmt::format("bits is {}, but must be {}", bits, is_gray ? "1, 2, 4, 8 or 16" : "8"));
  }
  if (format.kind != MaskFormat::Kind::palette) return is_gray ? (1 << bits) - 1 : last_color;
  const auto is_color = [](std::int32_t c) { return c >= 0 && c <= last_color; };
  if (format.palette.empty() || format.palette.size() > 256 ||
      !std::ranges::all_of(format.palette, is_color)) {
    fail<ValueError>("a palette must have 1 to 256 colours, each from 0x000000 to 0xFFFFFF");
  }
  return static_cast<std::int32_t>(format.palette.size()) - 1;
}

}  // namespace

bool is_image(const std::string& path) {
  try {
    InputFile file(path);
    return format_of(file) != Format::none;
  } catch (const FileError&) {
    return false;
  }
}

Tensor read_image(const std::string& path, const ReadImageOptions& options, Location where) {
  const Call call("read_image", where);
  Tensor samples = decode(path, true, options.page).samples;
  if (samples.dtype() == DType::float16) samples = samples.to(DType::float32);
  if (options.mode == ImageMode::unchanged) return samples.contiguous();
  require_colors(path, samples);
  const std::int64_t channels = options.mode == ImageMode::rgb ? 3 : 1;
  if (samples.size(0) < 3) return samples.slice(0, 0, 1).expand({channels, -1, -1}).contiguous();
  if (channels == 3) return samples.slice(0, 0, 3).contiguous();
  // The weights of ITU-R 601, rounded to the nearest level.
  const Tensor luma = mix(samples, DType::float64, 299, 587, 114) / 1000;
  return (is_floating_point(samples.dtype()) ? luma : floor(luma + 0.5))
      .to(samples.dtype())
      .unsqueeze(0)
      .contiguous();
}

void write_png(const std::string& path, const Tensor& image, Location where) {
  const Call call("write_png", where);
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
  if (image.dtype() == DType::int32) require_levels("image", image, 65535);
  encode_png(path, {planes.contiguous().to(Device::cpu()), image.dtype() == DType::uint8 ? 8 : 16});
}

Mask read_mask(const std::string& path, Location where) {
  const Call call("read_mask", where);
  const Raster raster = decode(path, false, std::nullopt);
  const Tensor& samples = raster.samples;
  require_colors(path, samples);
  const bool is_narrow = samples.dtype() == DType::uint8;
  Mask mask = {{}, {}, raster.comment, raster.is_lossy};
  if (samples.size(0) >= 3) {
    if (!is_narrow) {
      fail<FileError>(
          fmt::format("{} has {}-bit colours, which a mask cannot hold", path, raster.bits),
          {.fix = "save it as grey, or with 8-bit colours"});
    }
    mask.values = mix(samples, DType::int32, 65536, 256, 1);
    mask.format.kind = MaskFormat::Kind::color;
  } else if (!raster.palette.empty()) {
    mask.values = samples.select(0, 0).to(DType::int32);
    mask.format = {MaskFormat::Kind::palette, 8, raster.palette};
  } else {
    mask.values =
        is_narrow ? samples.select(0, 0).to(DType::int32) : as_levels(path, samples.select(0, 0));
    mask.format.bits = is_narrow ? raster.bits : 16;
  }
  mask.values = mask.values.contiguous();
  return mask;
}

void write_mask(const std::string& path, const Mask& mask, Location where) {
  const Call call("write_mask", where);
  require_defined("values", mask.values);
  const Details shown = {{{"values", mask.values}}};
  if (is_floating_point(mask.values.dtype()))
    fail<DTypeError>("values must be integers or booleans", shown);
  if (mask.values.dim() != 2) fail<ShapeError>("values must be [H, W]", shown);
  if (mask.values.numel() == 0) fail<ShapeError>("values is empty", shown);
  require_levels("values", mask.values, checked_limit(mask.format));

  Tensor samples = mask.values.to(Device::cpu()).to(DType::int32).unsqueeze(0);
  if (mask.format.kind == MaskFormat::Kind::color) {
    // The conversion keeps each quotient's lowest byte.
    const auto channel = [&](int unit) { return floor_divide(samples, unit).to(DType::uint8); };
    samples = cat({channel(65536), channel(256), channel(1)});
  }
  Raster raster = {samples.to(mask.format.bits == 16 ? DType::int32 : DType::uint8).contiguous(),
                   mask.format.bits};
  if (mask.format.kind == MaskFormat::Kind::palette) raster.palette = mask.format.palette;
  raster.comment = mask.comment;
  encode_png(path, raster);
}

}  // namespace spool::vision
