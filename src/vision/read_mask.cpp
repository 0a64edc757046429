// From a file's samples to one number a pixel. Masks can be huge, so each result is made by a plain
// loop, with no tensors in between.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "spool/tape.hpp"
#include "spool/vision.hpp"
#include "vision/raster.hpp"

namespace spool::vision {

using namespace detail;

namespace {

template <class T>
std::span<const T> band(const Raster& raster, std::int64_t c) {
  const std::int64_t size = raster.samples.size(1) * raster.samples.size(2);
  return {address<T>(raster.samples) + (c * size), static_cast<std::size_t>(size)};
}

Tensor new_plane(const Raster& raster, DType dtype) {
  return blank({raster.samples.size(1), raster.samples.size(2)}, dtype);
}

template <class T>
bool fits_int64(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value >= -0x1p63 && value < 0x1p63 &&
           static_cast<T>(static_cast<std::int64_t>(value)) == value;
  }
  return true;
}

bool are_equal(const Raster& raster, const std::vector<std::int64_t>& bands) {
  const std::size_t bytes =
      raster.samples.size(1) * raster.samples.size(2) * element_size(raster.samples.dtype());
  const std::byte* const first = address(raster.samples);
  return std::ranges::all_of(bands, [&](std::int64_t c) {
    return c == 0 || std::memcmp(first, first + (c * bytes), bytes) == 0;
  });
}

void take_colors(const Raster& raster, const std::vector<std::int64_t>& bands, Mask& mask) {
  const auto red = band<std::uint8_t>(raster, bands[0]);
  const auto green = band<std::uint8_t>(raster, bands[1]);
  const auto blue = band<std::uint8_t>(raster, bands[2]);
  mask.values = new_plane(raster, DType::int32);
  auto* const to = address<std::int32_t>(mask.values);
  for (std::size_t i = 0; i < red.size(); ++i)
    to[i] = (red[i] * 65536) + (green[i] * 256) + blue[i];
  mask.format.kind = MaskFormat::Kind::color;
  if (mask.no_data) *mask.no_data *= 0x010101;
}

/// The bits that the levels need. A float that is NaN, or a no-data value that is no integer, is
/// marked as not valid.
template <class T>
int survey_levels(const std::string& path, const Raster& raster, Mask& mask) {
  const auto levels = band<T>(raster, 0);
  std::int64_t least = 0;
  std::int64_t most = 0;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    if (fits_int64(levels[i])) {
      least = std::min(least, static_cast<std::int64_t>(levels[i]));
      most = std::max(most, static_cast<std::int64_t>(levels[i]));
      continue;
    }
    if (!std::isnan(levels[i]) && levels[i] != raster.no_data) {
      fail<FileError>(fmt::format("{} has the value {}, but a mask holds only whole numbers of up "
                                  "to 64 bits",
                                  path, levels[i]),
                      {.fix = "round or threshold it, and resample masks by their nearest pixel"});
    }
    if (!mask.valid.defined())
      mask.valid = ones({raster.samples.size(1), raster.samples.size(2)}, {DType::boolean});
    address<bool>(mask.valid)[i] = false;
  }
  if (least >= 0 && most <= 65535) return 16;
  return std::in_range<std::int32_t>(least) && std::in_range<std::int32_t>(most) ? 32 : 64;
}

template <class To, class From>
Tensor levels_as(const Raster& raster, DType dtype) {
  if (std::is_same_v<To, From> && raster.samples.size(0) == 1) return raster.samples.select(0, 0);
  Tensor values = new_plane(raster, dtype);
  std::ranges::transform(band<From>(raster, 0), address<To>(values),
                         [](From level) { return fits_int64(level) ? static_cast<To>(level) : 0; });
  return values;
}

template <class T>
void take_levels(const std::string& path, const Raster& raster, Mask& mask) {
  if constexpr (!std::is_same_v<T, std::uint8_t>) {
    mask.format.bits = survey_levels<T>(path, raster, mask);
  } else if (raster.palette.empty()) {
    mask.format.bits = raster.bits;
  } else {
    mask.format = {MaskFormat::Kind::palette, 8, raster.palette};
  }
  mask.values = mask.format.bits == 64 ? levels_as<std::int64_t, T>(raster, DType::int64)
                                       : levels_as<std::int32_t, T>(raster, DType::int32);
}

/// Undefined if `opacity` gives 255 for every sample of the band.
template <class T, class Opacity>
Tensor alpha_from(const Raster& raster, std::int64_t c, const Opacity& opacity) {
  const auto samples = band<T>(raster, c);
  if (std::ranges::all_of(samples, [&](T sample) { return opacity(sample) == 255; })) return {};
  Tensor alpha = new_plane(raster, DType::uint8);
  std::ranges::transform(samples, address<std::uint8_t>(alpha), opacity);
  return alpha;
}

template <class T>
Tensor alpha_of(const Raster& raster) {
  if (!raster.opacities.empty()) {
    return alpha_from<std::uint8_t>(raster, 0,
                                    [&](std::uint8_t level) { return raster.opacities[level]; });
  }
  if (!raster.alpha) return {};
  const double opaque =
      std::is_floating_point_v<T> ? 1 : std::exp2(raster.bits - (raster.is_signed ? 1 : 0)) - 1;
  // Rounding must not make a pixel wholly clear or opaque.
  return alpha_from<T>(raster, *raster.alpha, [&](T sample) -> std::uint8_t {
    const auto level = static_cast<double>(sample);
    if (level >= opaque) return 255;
    return level > 0 ? std::clamp(std::lround(level * 255 / opaque), 1L, 254L) : 0;
  });
}

}  // namespace
}  // namespace spool::vision

namespace spool::detail {

vision::Mask mask_of(const std::string& path, const Raster& raster) {
  using namespace vision;
  Mask mask = {.values = {},
               .comment = raster.comment,
               .is_lossy = raster.is_lossy,
               .valid = raster.valid,
               .orientation = raster.orientation};
  if (raster.no_data && fits_int64(*raster.no_data))
    mask.no_data = static_cast<std::int64_t>(*raster.no_data);

  const std::vector<std::int64_t> bands = raster.data_bands();
  const bool has_colors =
      bands.size() == 3 && raster.samples.dtype() == DType::uint8 && raster.palette.empty();
  if (!has_colors && !are_equal(raster, bands)) {
    if (raster.is_color && bands.size() == 3) {
      fail<FileError>(
          fmt::format("{} has {}-bit colours, which a mask cannot hold", path, raster.bits),
          {.fix = "save it as grey, or with 8-bit colours"});
    }
    fail<FileError>(
        fmt::format("{} has {} bands that differ, but a mask has one", path, bands.size()),
        {.fix = "save one band that holds each pixel's class; if they are slices, save them so, as "
                "with tifffile's axes ZYX"});
  }
  with_sample_type(raster.samples.dtype(), [&]<class T>(T) {
    has_colors ? take_colors(raster, bands, mask) : take_levels<T>(path, raster, mask);
    mask.alpha = alpha_of<T>(raster);
  });
  if (mask.valid.defined() && std::ranges::all_of(mask.valid.data<bool>(), std::identity()))
    mask.valid = {};
  return mask;
}

}  // namespace spool::detail

namespace spool::vision {

Mask read_mask(const std::string& path, Location where) {
  const Call call("read_mask", where);
  const NoGrad unrecorded;
  // The samples are freed before it is turned.
  Mask mask = mask_of(path, decode(path, false, std::nullopt));
  for (Tensor* plane : {&mask.values, &mask.alpha, &mask.valid})
    *plane = upright(*plane, mask.orientation);
  return mask;
}

}  // namespace spool::vision
