// Reads a TIFF's image, and what the file says of pixels that have no data.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"
#include "vision/tiff.hpp"

namespace spool::detail {
namespace {

constexpr std::uint32_t gdal_no_data_tag = 42113;

/// GDAL keeps the value as text.
std::optional<long double> declared_no_data(const Tiff& tiff) {
  const auto tag = tiff.foreign_tag(gdal_no_data_tag);
  if (!tag || tag->type != TIFF_ASCII) return std::nullopt;
  std::string text = tag->bytes;
  std::ranges::replace(text, ',', '.');  // Some writers follow their locale.
  const std::size_t start = std::min(text.find_first_not_of(" +"), text.size());
  long double value = 0;
  if (std::from_chars(text.data() + start, text.data() + text.size(), value).ec != std::errc())
    return std::nullopt;
  return value;
}

/// `value` as a sample holds it. There is none if no sample could be that.
std::optional<long double> as_sample(const Tiff& tiff, long double value) {
  const DType dtype = sample_dtype(tiff);
  if (is_floating_point(dtype))
    return full({}, static_cast<double>(value), {DType::float64}).to(dtype).item<double>();
  const bool is_signed = tiff.sample_format() == SAMPLEFORMAT_INT;
  const long double end = std::ldexp(1.0L, std::min(tiff.bits() - (is_signed ? 1 : 0), 63));
  if (!(value >= (is_signed ? -end : 0) && value < end && value == std::floor(value)))
    return std::nullopt;
  return value;
}

/// The ends of the floats' ranges are common choices, and are often printed with only six digits.
long double unrounded(long double value) {
  constexpr std::array<long double, 2> ends = {std::numeric_limits<float>::max(),
                                               std::numeric_limits<double>::max()};
  for (const long double end : ends) {
    if (std::abs((std::abs(value) / end) - 1) < 1e-5) return std::copysign(end, value);
  }
  return value;
}

bool contains(const Tensor& samples, long double value) {
  return with_sample_type(samples.dtype(), [&]<class T>(T) {
    const auto all = samples.data<T>();
    return std::ranges::find(all, static_cast<T>(value)) != all.end();
  });
}

}  // namespace

Raster describe_samples(const Tiff& tiff) {
  return {.samples = {},
          .bits = tiff.bits(),
          .is_signed = tiff.sample_format() != SAMPLEFORMAT_UINT,
          .placement = read_placement(tiff),
          .comment = tiff.text(TIFFTAG_IMAGEDESCRIPTION),
          .is_lossy =
              tiff.compression() == COMPRESSION_JPEG || tiff.compression() == COMPRESSION_OJPEG};
}

Raster decode_tiff(InputFile& file, bool as_colors, std::optional<std::int64_t> page) {
  const Tiff tiff(file);
  const TiffLayout layout = find_image(tiff, page);
  tiff.turn_to(layout.pages.front());
  Raster raster = describe_samples(tiff);
  raster.orientation = raster.placement->orientation;

  const std::optional<long double> declared = declared_no_data(tiff);
  if (declared) raster.no_data = as_sample(tiff, unrounded(*declared));
  raster.samples = read_samples(tiff, file, layout, raster.no_data.value_or(0));
  if (declared && raster.no_data && std::isfinite(*declared) && unrounded(*declared) != *declared) {
    // The pixels may have been filled from the rounded text.
    const auto literal = as_sample(tiff, *declared);
    if (literal && !contains(raster.samples, *raster.no_data) && contains(raster.samples, *literal))
      raster.no_data = literal;
  }
  if (layout.validity_mask)
    raster.valid = all(read_samples(tiff, file, {{*layout.validity_mask}}, 0) != 0, 0);

  tiff.turn_to(layout.pages.front());
  interpret_colors(tiff, raster, as_colors);
  return raster;
}

}  // namespace spool::detail
