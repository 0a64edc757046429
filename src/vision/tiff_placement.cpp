// The tags that say where a TIFF's pixels lie.

#include "vision/tiff.hpp"

namespace spool::detail {

std::shared_ptr<const vision::Placement> read_placement(const Tiff& tiff) {
  // GeoTIFF's pixel scale, tie points, transformation, and keys with their numbers and texts; then
  // the rational polynomial coefficients of a satellite's camera.
  constexpr std::array geo_tags = {33550U, 33922U, 34264U, 34735U, 34736U, 34737U, 50844U};
  const int orientation = tiff.field<std::uint16_t>(TIFFTAG_ORIENTATION);
  vision::Placement placement = {
      .height = tiff.height(),
      .width = tiff.width(),
      .orientation = orientation >= 1 && orientation <= 8 ? orientation : 1,
      .x_resolution = tiff.field<float>(TIFFTAG_XRESOLUTION),
      .y_resolution = tiff.field<float>(TIFFTAG_YRESOLUTION),
      .resolution_unit = tiff.field<std::uint16_t>(TIFFTAG_RESOLUTIONUNIT)};
  for (const std::uint32_t number : geo_tags) {
    if (auto tag = tiff.foreign_tag(number)) placement.geo_tags.push_back(std::move(*tag));
  }
  return std::make_shared<const vision::Placement>(std::move(placement));
}

void write_placement(const Tiff& tiff, const vision::Placement& placement) {
  if (placement.orientation != 1)
    tiff.require(TIFFSetField(tiff, TIFFTAG_ORIENTATION, placement.orientation) == 1);
  if (placement.x_resolution > 0 && placement.y_resolution > 0) {
    tiff.require(TIFFSetField(tiff, TIFFTAG_XRESOLUTION, double{placement.x_resolution}) == 1 &&
                 TIFFSetField(tiff, TIFFTAG_YRESOLUTION, double{placement.y_resolution}) == 1 &&
                 TIFFSetField(tiff, TIFFTAG_RESOLUTIONUNIT, placement.resolution_unit) == 1);
  }
  for (const TiffTag& tag : placement.geo_tags) tiff.set_foreign_tag(tag);
}

}  // namespace spool::detail
