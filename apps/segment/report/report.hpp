#pragma once

// The pictures and the page that describe a run, or an evaluation.

#include <cstdint>
#include <filesystem>
#include <spool/tensor.hpp>
#include <string>
#include <utility>
#include <vector>

#include "report/scores.hpp"

namespace spool::segment {

/// One scored image, shrunk to at most `Example::side` each way.
struct Example {
  static constexpr std::int64_t side = 384;

  std::size_t index = 0;  ///< In `Scores::images`.
  Tensor image;           ///< uint8 [3, H, W]
  Tensor truth;           ///< uint8 [H, W] of classes, with 255 for unlabelled.
  Tensor prediction;      ///< Likewise.
};

/// How a class is shown.
struct LegendEntry {
  std::string name;        ///< The user's name for it, or else its value.
  std::string value;       ///< "255", or "#8429F6".
  std::int32_t color = 0;  ///< 0xRRGGBB
};

struct Validation {
  std::int64_t step = 0;
  double mean_iou = 0;
};

struct Report {
  std::string title;
  std::vector<LegendEntry> legend;
  Scores scores;
  std::vector<std::string> findings;  ///< Sentences that must not be missed.
  std::vector<Example> worst;         ///< The worst first.
  std::vector<Example> best;          ///< The best first.
  bool shows_slices = false;          ///< The examples are sheets of a volume's slices.
  /// Rows of a name and a text: the plan, the times, and the command that repeats the run.
  std::vector<std::pair<std::string, std::string>> facts;
  // An evaluation has none of these.
  std::vector<double> losses;  ///< Of each step.
  std::vector<Validation> validations;
  std::int64_t kept_step = 0;  ///< The step whose model was kept.
};

/// One HTML file that needs no other.
std::string report_page(const Report& report);
/// An SVG chart of each step's loss.
std::string loss_chart(const std::vector<double>& losses);
/// uint8 [3, H, W]: up to eight images, each beside its truth and its prediction.
Tensor comparison(const std::vector<Example>& examples, const std::vector<LegendEntry>& legend);

}  // namespace spool::segment
