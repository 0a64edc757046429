// Writes pages of deflated strips.

#include <cstring>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "vision/tiff.hpp"

namespace spool::detail {
namespace {

constexpr std::int64_t strip_bytes = 1 << 18;

/// The samples in the order of the placement's own file, since its tags speak of that.
Tensor stored_samples(const Raster& raster) {
  if (!raster.placement) return raster.samples;
  const vision::Placement& placement = *raster.placement;
  const int turn = placement.orientation;
  const Shape expected = turn > 4 ? Shape(placement.width, placement.height)
                                  : Shape(placement.height, placement.width);
  const Shape size = {raster.samples.size(1), raster.samples.size(2)};
  if (size != expected) {
    fail<ShapeError>(
        fmt::format("the height and width are {}, but the placement's are {}", size, expected));
  }
  // The two quarter turns undo each other, and each of the rest undoes itself.
  return upright(raster.samples, turn == 6 ? 8 : turn == 8 ? 6 : turn);
}

void write_palette(const Tiff& tiff, const std::vector<std::int32_t>& palette) {
  std::array<std::array<std::uint16_t, 256>, 3> levels{};
  for (std::size_t c = 0; c < 3; ++c) {
    for (std::size_t i = 0; i < palette.size(); ++i)
      levels[c].at(i) = 257 * ((palette[i] >> (16 - (8 * c))) % 256);
  }
  tiff.require(TIFFSetField(tiff, TIFFTAG_COLORMAP, levels[0].data(), levels[1].data(),
                            levels[2].data()) == 1);
}

void write_tags(const Tiff& tiff, const Raster& raster, const Shape& shape) {
  const auto set = [&](std::uint32_t tag, std::int64_t value) {
    tiff.require(std::in_range<std::uint32_t>(value) &&
                 TIFFSetField(tiff, tag, static_cast<std::uint32_t>(value)) == 1);
  };
  set(TIFFTAG_IMAGELENGTH, shape[1]);
  set(TIFFTAG_IMAGEWIDTH, shape[2]);
  set(TIFFTAG_SAMPLESPERPIXEL, shape[0]);
  set(TIFFTAG_BITSPERSAMPLE, raster.bits);
  set(TIFFTAG_SAMPLEFORMAT, is_floating_point(raster.samples.dtype()) ? SAMPLEFORMAT_IEEEFP
                            : raster.is_signed                        ? SAMPLEFORMAT_INT
                                                                      : SAMPLEFORMAT_UINT);
  set(TIFFTAG_PHOTOMETRIC, raster.is_color          ? PHOTOMETRIC_RGB
                           : raster.palette.empty() ? PHOTOMETRIC_MINISBLACK
                                                    : PHOTOMETRIC_PALETTE);
  // Not every viewer reads colours that are in planes.
  const bool has_planes = shape[0] > 1 && !raster.is_color;
  set(TIFFTAG_PLANARCONFIG, has_planes ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
  set(TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
  const std::int64_t row_bytes = TIFFScanlineSize(tiff);
  tiff.require(row_bytes > 0);
  set(TIFFTAG_ROWSPERSTRIP, std::clamp<std::int64_t>(strip_bytes / row_bytes, 1, shape[1]));
  if (has_planes) {
    const std::vector<std::uint16_t> extra(shape[0] - 1, EXTRASAMPLE_UNSPECIFIED);
    tiff.require(TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, static_cast<int>(extra.size()),
                              extra.data()) == 1);
  }
  if (!raster.palette.empty()) write_palette(tiff, raster.palette);
  if (!raster.comment.empty())
    tiff.require(TIFFSetField(tiff, TIFFTAG_IMAGEDESCRIPTION, raster.comment.c_str()) == 1);
  if (raster.placement) write_placement(tiff, *raster.placement);
}

/// Row `y` of a plane, or of all three colours.
void pack_row(const Raster& raster, std::int64_t plane, std::int64_t y,
              std::vector<std::uint8_t>& row) {
  const Tensor& samples = raster.samples;
  const std::int64_t width = samples.size(2);
  const std::int64_t area = samples.size(1) * width;
  const std::int64_t start = (plane * area) + (y * width);
  require_values(samples);
  const auto* const bytes = address<std::uint8_t>(samples);
  if (raster.is_color) {
    for (std::int64_t i = 0; i < 3 * width; ++i) row[i] = bytes[(i % 3 * area) + start + (i / 3)];
  } else if (raster.bits < 8) {
    std::ranges::fill(row, 0);
    for (std::int64_t x = 0, bit = 0; x < width; ++x, bit += raster.bits)
      row[bit / 8] |= bytes[start + x] << (8 - raster.bits - (bit % 8));
  } else if (raster.bits == 16 && samples.dtype() == DType::int32) {
    const std::int32_t* const levels = address<std::int32_t>(samples) + start;
    for (std::int64_t x = 0; x < width; ++x) {
      const auto level = static_cast<std::uint16_t>(levels[x]);
      std::memcpy(&row[2 * x], &level, sizeof level);
    }
  } else {
    std::memcpy(row.data(), bytes + (start * raster.bits / 8), row.size());
  }
}

void write_page(const Tiff& tiff, const Raster& raster, const char* software) {
  const Shape& shape = raster.samples.shape();
  write_tags(tiff, raster, shape);
  tiff.require(TIFFSetField(tiff, TIFFTAG_SOFTWARE, software) == 1);
  std::vector<std::uint8_t> row(TIFFScanlineSize(tiff));
  for (std::int64_t plane = 0; plane < (raster.is_color ? 1 : shape[0]); ++plane) {
    for (std::int64_t y = 0; y < shape[1]; ++y) {
      pack_row(raster, plane, y, row);
      tiff.require(TIFFWriteScanline(tiff, row.data(), y, plane) == 1);
    }
  }
  tiff.require(TIFFWriteDirectory(tiff) == 1);
}

/// The file that `write` makes of `pages` like `raster`.
template <class Write>
std::string written(const Raster& raster, std::uint64_t pages, const Write& write) {
  // Noise grows a little when it is deflated, and the tags need room too.
  const std::uint64_t raw = raster.samples.numel() * std::max(raster.bits / 8, 1);
  const std::uint64_t most =
      (pages * (raw + (raw / 64) + 1024)) + raster.comment.size() + (1 << 20);
  std::string bytes;
  // Memory that is never touched costs nothing, whereas growing would hold two copies.
  bytes.reserve(most);
  write(Tiff(bytes, !std::in_range<std::uint32_t>(most)));
  return bytes;
}

}  // namespace

std::string tiff_bytes(const Raster& raster) {
  if (raster.samples.size(0) > most_tiff_channels) {
    fail<ShapeError>(fmt::format("image has {} channels, but the limit is {}",
                                 raster.samples.size(0), most_tiff_channels),
                     {{{"image", raster.samples}}});
  }
  Raster stored = raster;
  stored.samples = stored_samples(raster);
  return written(stored, 1, [&](const Tiff& tiff) { write_page(tiff, stored, tiff_software); });
}

std::string stack_bytes(Raster page, const std::vector<Tensor>& pages, const std::string& name) {
  page.samples = pages.front();
  return written(page, pages.size(), [&](const Tiff& tiff) {
    if (!name.empty()) tiff.require(TIFFSetField(tiff, TIFFTAG_DOCUMENTNAME, name.c_str()) == 1);
    for (const Tensor& samples : pages) {
      page.samples = samples.contiguous();
      write_page(tiff, page, "Spool stack");
      page.comment.clear();
    }
  });
}

}  // namespace spool::detail
