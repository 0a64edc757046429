#pragma once

// From one grid of voxels to another of the same extent.

#include <vector>

#include "model/grid.hpp"

namespace spool::segment {

/// Interpolates in straight lines. Where the new grid is coarser, a voxel is a weighted mean of all
/// those around it, so that noise is not aliased.
class Resampling {
 public:
  Resampling(const Shape& from, const Shape& to);

  /// The box of the old grid from which a box of the new one is made.
  [[nodiscard]] Box source_of(const Box& box) const;
  /// `samples` is float32 [D, H, W, C] on the host, and covers `source_of(box)`.
  [[nodiscard]] Tensor apply(const Tensor& samples, const Box& box) const;
  /// All of uint8 `labels`: each new voxel gets the one that most of the eight around it have.
  [[nodiscard]] Tensor vote(const Tensor& labels) const;

 private:
  struct Filter {
    std::int64_t first;
    std::vector<float> weights;
  };

  Shape from_;
  Shape to_;
  std::vector<std::vector<Filter>> filters_;  ///< For each axis, and each new voxel along it.
};

}  // namespace spool::segment
