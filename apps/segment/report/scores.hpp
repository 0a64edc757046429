#pragma once

// How well predictions agree with masks.

#include <cstdint>
#include <optional>
#include <spool/tensor.hpp>
#include <string>
#include <vector>

namespace spool::segment {

/// One for each class. A class that is neither present nor predicted has none.
using ByClass = std::vector<std::optional<double>>;

/// The mean of those that there are.
std::optional<double> mean_of(const ByClass& scores);

struct ImageScores {
  std::string name;
  ByClass iou;
  ByClass dice;
};

struct Scores {
  explicit Scores(std::size_t classes = 0)
      : confusion(classes, std::vector<std::int64_t>(classes)) {}

  /// Both are uint8 classes of one shape, on the host. Unlabelled pixels count for nothing.
  void add(const std::string& name, const Tensor& prediction, const Tensor& truth);

  /// Pooled over all pixels.
  [[nodiscard]] ByClass iou() const;
  /// The mean over the images in which the class is present or predicted.
  [[nodiscard]] ByClass dice() const;

  std::vector<ImageScores> images;
  std::vector<std::vector<std::int64_t>> confusion;  ///< Pixels, by truth and then by prediction.
};

}  // namespace spool::segment
