#pragma once

// Scoring a model on whole images, and saying what came of it.

#include "data/dataset.hpp"
#include "model/json.hpp"
#include "report/report.hpp"

namespace spool::segment {

struct Evaluation {
  /// Predicts each of `samples`, whose scalers must be the model's.
  Evaluation(const Model& model, const Dataset& data, const std::vector<const Sample*>& samples,
             const InferenceOptions& options);

  /// The fields that `metrics.json` and the file of `evaluate` share.
  [[nodiscard]] Json json() const;
  /// A table of the classes, and then the findings as warnings.
  void print() const;

  Classes classes;
  Report report;  ///< With no title, facts or curves.
  /// Evenly spaced through the samples: not chosen by how well they came out.
  std::vector<Example> typical;
};

}  // namespace spool::segment
