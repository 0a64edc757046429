#pragma once

// The files that describe a training run.

#include <filesystem>
#include <optional>
#include <vector>

#include "dataset.hpp"

namespace segment {

/// Intersection over union, pooled over all held-out pixels.
struct Scores {
  /// `predictions` has the classes [H, W] of each held-out sample.
  Scores(const Dataset& data, const std::vector<Tensor>& predictions);

  std::vector<std::optional<double>>
      iou;  ///< None for a class that is neither present nor predicted.
  double mean_iou = 0;
  /// The class that nearly every pixel was given, if the truth is not like that.
  std::optional<std::size_t> only_class;
};

/// How a run was made.
struct Run {
  std::int64_t steps;
  std::uint64_t seed;
  bool synthetic;
  double train_seconds;
};

void write_metrics(const std::filesystem::path& path, const Dataset& data, const Scores& scores,
                   const Run& run);
/// An SVG chart of each step's loss.
void write_loss_curve(const std::filesystem::path& path, const std::vector<double>& losses);
/// A PNG of some held-out images, each beside its truth and its prediction.
void write_comparison(const std::filesystem::path& path, const Dataset& data,
                      const std::vector<Tensor>& predictions);

}  // namespace segment
