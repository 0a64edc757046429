// What a TIFF's bands mean: levels, colours, inks, positions in a palette, or alpha.

#include <algorithm>

#include "core/storage.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"
#include "vision/tiff.hpp"

namespace spool::detail {
namespace {

std::vector<std::int32_t> palette_of(const Tiff& tiff, int bits) {
  std::array<std::uint16_t*, 3> levels{};
  tiff.require(TIFFGetField(tiff, TIFFTAG_COLORMAP, levels.data(), &levels[1], &levels[2]) == 1);
  std::vector<std::int32_t> palette(std::size_t{1} << bits);
  // Levels should have 16 bits, but some programs write 8.
  const auto is_wide = [&](const std::uint16_t* own) {
    return *std::max_element(own, own + palette.size()) > 255;
  };
  const int shift = std::ranges::any_of(levels, is_wide) ? 8 : 0;
  for (const std::uint16_t* own : levels) {
    for (std::size_t i = 0; i < palette.size(); ++i)
      palette[i] = (palette[i] * 256) + (own[i] >> shift);
  }
  return palette;
}

std::int64_t top_level(const Raster& raster) { return (std::int64_t{1} << raster.bits) - 1; }

/// Puts `rgb` in the place of the first `count` bands. No one level of it stands for the no-data
/// value, so those pixels are marked as not valid.
void replace_bands(Raster& raster, std::int64_t count, const Tensor& rgb) {
  if (raster.no_data) {
    const Tensor has_data =
        any(raster.samples.slice(0, 0, count) != static_cast<std::int64_t>(*raster.no_data), 0);
    raster.valid = raster.valid.defined() ? raster.valid && has_data : has_data;
    raster.no_data.reset();
  }
  const std::int64_t bands = raster.samples.size(0);
  raster.samples = bands == count ? rgb : cat({rgb, raster.samples.slice(0, count, bands)});
  raster.is_color = true;
  if (raster.alpha) *raster.alpha += 3 - count;
}

template <class T>
Tensor light_of_inks(const Raster& raster) {
  const Tensor& inks = raster.samples;
  Tensor rgb = blank({3, inks.size(1), inks.size(2)}, inks.dtype());
  const std::int64_t area = inks.size(1) * inks.size(2);
  const std::int64_t top = top_level(raster);
  const T* const black = address<T>(inks) + (3 * area);
  for (std::int64_t c = 0; c < 3; ++c) {
    const T* const ink = address<T>(inks) + (c * area);
    T* const light = address<T>(rgb) + (c * area);
    for (std::int64_t i = 0; i < area; ++i)
      light[i] = static_cast<T>((((top - ink[i]) * (top - black[i])) + (top / 2)) / top);
  }
  return rgb;
}

void convert_inks(const Tiff& tiff, Raster& raster) {
  if (tiff.bands() < 4 || raster.alpha.value_or(4) < 4 || raster.is_signed || raster.bits > 16 ||
      tiff.field<std::uint16_t>(TIFFTAG_INKSET, INKSET_CMYK) != INKSET_CMYK) {
    tiff.source.refuse("has inks other than CMYK of up to 16 bits", "save it as RGB");
  }
  replace_bands(
      raster, 4,
      raster.bits <= 8 ? light_of_inks<std::uint8_t>(raster) : light_of_inks<std::int32_t>(raster));
}

template <class T>
Tensor looked_up(const Raster& raster) {
  Tensor rgb = blank({3, raster.samples.size(1), raster.samples.size(2)}, DType::uint8);
  const T* const from = address<T>(raster.samples);
  auto* to = address<std::uint8_t>(rgb);
  for (const int shift : {16, 8, 0}) {
    to = std::transform(from, from + (rgb.numel() / 3), to,
                        [&](T i) { return static_cast<std::uint8_t>(raster.palette[i] >> shift); });
  }
  return rgb;
}

void apply_palette(const Tiff& tiff, Raster& raster, bool as_colors) {
  if (raster.is_signed || raster.bits > 16 || (tiff.bands() > 1 && raster.bits != 8))
    tiff.source.refuse("has a palette of a kind that is not read", "save it as RGB");
  raster.palette = palette_of(tiff, raster.bits);
  if (!as_colors) return;
  replace_bands(
      raster, 1,
      raster.bits <= 8 ? looked_up<std::uint8_t>(raster) : looked_up<std::int32_t>(raster));
  raster.palette.clear();
  raster.bits = 8;
}

/// Makes 0 black in a single band of unsigned levels. Other samples have no white to count from.
void invert(Raster& raster) {
  if (raster.is_signed || raster.bits == 64 || raster.data_bands().size() != 1) return;
  const std::int64_t top = top_level(raster);
  with_sample_type(raster.samples.dtype(), [&]<class T>(T) {
    T* const levels = address<T>(raster.samples);
    std::transform(levels, levels + (raster.samples.size(1) * raster.samples.size(2)), levels,
                   [&](T level) { return static_cast<T>(top - level); });
  });
  if (raster.no_data) raster.no_data = top - *raster.no_data;
}

void scale_to_bytes(Raster& raster) {
  const std::int64_t factor = 255 / top_level(raster);
  raster.samples = std::move(raster.samples) * factor;
  if (raster.no_data) *raster.no_data *= factor;
  raster.bits = 8;
}

}  // namespace

std::optional<std::int64_t> alpha_band(const Tiff& tiff) {
  std::uint16_t count = 0;
  const std::uint16_t* kinds = nullptr;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) != 1) return std::nullopt;
  for (int i = 0; i < count; ++i) {
    const int band = tiff.bands() - count + i;
    if (band > 0 && (kinds[i] == EXTRASAMPLE_ASSOCALPHA || kinds[i] == EXTRASAMPLE_UNASSALPHA))
      return band;
  }
  return std::nullopt;
}

void interpret_colors(const Tiff& tiff, Raster& raster, bool as_colors) {
  const int photometric = tiff.photometric();
  if (photometric > PHOTOMETRIC_YCBCR) {
    tiff.source.refuse("is a TIFF image in Lab or another colour space that is not read",
                       "save it as RGB");
  }
  raster.alpha = alpha_band(tiff);
  raster.is_color = (photometric == PHOTOMETRIC_RGB || photometric == PHOTOMETRIC_YCBCR) &&
                    tiff.bands() >= 3 && raster.alpha.value_or(3) >= 3;
  if (raster.samples.size(0) > tiff.bands()) {
    // Channels from several pages are measurements, and a palette only tints them for a viewer.
    if (raster.alpha || photometric == PHOTOMETRIC_SEPARATED)
      tiff.source.refuse("has channels on several pages, each with alpha or inks of its own");
  } else if (photometric == PHOTOMETRIC_SEPARATED) {
    convert_inks(tiff, raster);
  } else if (photometric == PHOTOMETRIC_PALETTE) {
    apply_palette(tiff, raster, as_colors);
  } else if (photometric == PHOTOMETRIC_MINISWHITE && as_colors) {
    invert(raster);
  }
  if (as_colors && raster.bits < 8) scale_to_bytes(raster);
}

}  // namespace spool::detail
