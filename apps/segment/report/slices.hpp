#pragma once

// Slices of a volume, side by side in one picture.

#include <functional>

#include "model/geometry.hpp"

namespace spool::segment {

/// Each slice is in its true proportions, with x to the right, or else y, and z up, or else y.
class Sheet {
 public:
  /// One across each axis, where the classes are most; and the one across z that has most errors.
  static Sheet comparing(const Tensor& truth, const Tensor& prediction, const Spacing& spacing,
                         std::int64_t side);
  /// Sixteen across the coarsest axis, spread through those that have a class.
  static Sheet through(const Tensor& labels, const Spacing& spacing);

  /// [H, W, C], and 0 between the slices, from what `read` gives for a box: [D, H, W, C].
  [[nodiscard]] Tensor draw(const std::function<Tensor(const Box&)>& read) const;
  /// uint8 [H, W] from [D, H, W].
  [[nodiscard]] Tensor labels(const Tensor& volume) const;

 private:
  struct Slice {
    std::int64_t axis;
    std::int64_t index;
  };
  Sheet(const Shape& size, Spacing spacing, std::int64_t across, std::int64_t cell)
      : size_(size), spacing_(std::move(spacing)), across_(across), cell_(cell) {}

  Shape size_;
  Spacing spacing_;
  std::int64_t across_;  ///< The slices in a row.
  std::int64_t cell_;    ///< The side of the square that each has.
  std::vector<Slice> slices_;
};

}  // namespace spool::segment
