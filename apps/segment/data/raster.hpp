#pragma once

// Drawing shapes into a mask.

#include <cstdint>
#include <span>
#include <spool/tensor.hpp>
#include <vector>

namespace spool::segment {

/// The most pixels in an annotated image, and the largest coordinate.
inline constexpr std::int64_t most_drawn = std::int64_t{1} << 30;

/// Pixels have their centres at whole coordinates.
struct Point {
  double x = 0;
  double y = 0;
};

/// A mask of zeros to draw on. Shapes are clipped, so time does not depend on what lies outside.
class Raster {
 public:
  /// Refuses a size that is not [H, W] of at most `most_drawn`.
  explicit Raster(const Shape& size);

  /// The pixels of row `y` from `first` to `last`, both included.
  void span(std::int64_t y, double first, double last);
  /// The pixels whose centres are inside by the even-odd rule, or up to `margin` to either side.
  void polygon(std::span<const Point> corners, double margin = 0);
  void disc(Point centre, double radius);

  /// int32 [H, W]
  [[nodiscard]] Tensor mask() const;

  std::int32_t value = 0;  ///< What is drawn.
  std::int64_t height;
  std::int64_t width;

 private:
  std::vector<std::int32_t> pixels_;
};

}  // namespace spool::segment
