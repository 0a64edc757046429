#pragma once

// Scoring a model while it trains.

#include "data/dataset.hpp"

namespace spool::segment {

/// The held-out images, or if they are too many, a fixed choice of parts of them.
class Validator {
 public:
  /// It takes about `most_pixels`, and a part of each class.
  Validator(const Dataset& data, std::int64_t most_pixels);

  [[nodiscard]] double mean_iou(const Model& model) const;
  [[nodiscard]] std::int64_t pixels() const { return pixels_; }

 private:
  void add(const Sample& sample, std::int64_t anchor);

  const Dataset& data_;
  std::vector<std::pair<const Sample*, Box>> parts_;
  std::int64_t pixels_ = 0;
};

}  // namespace spool::segment
