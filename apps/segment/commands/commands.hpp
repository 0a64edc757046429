#pragma once

#include "data/options.hpp"
#include "training/settings.hpp"

namespace spool::segment {

struct TrainOptions {
  DataOptions data;
  Choices choices;
  std::optional<double> minutes;
  std::string encoder;
  std::string init;
  std::string out = "segment-out";
  std::int64_t save_every = 100;
  std::string device;  ///< By default the best there is.
  bool resume = false;
  bool overwrite = false;
  /// The flags that were given for the data, as they would be typed again.
  std::vector<std::string> data_flags;
};

/// What `evaluate` and `predict` share.
struct ModelOptions {
  std::string model;
  std::string out;
  std::string device;
  std::int64_t tile = 0;
  bool flips = false;
  bool overwrite = false;
};

struct EvaluateOptions : ModelOptions {
  DataOptions data;
  std::string report;
};

struct PredictOptions : ModelOptions {
  std::string images;
  std::vector<std::string> channel_files;
  Spacing voxel_size;
  std::string format;  ///< "png", "tiff", "nifti", "nrrd", or nothing.
  bool probabilities = false;
  bool overlays = false;
};

struct ExportOptions {
  std::string model;
  std::string out;
  Layout layout;
  bool overwrite = false;
};

// Each returns the program's exit status.
int check(const DataOptions& given);
int train(const TrainOptions& options);
int evaluate(const EvaluateOptions& options);
int predict(const PredictOptions& options);
int export_model(const ExportOptions& options);

/// An error's text without its op and line, which mean nothing to someone who runs the program.
std::string message_of(const std::exception& error);

/// Refuses an unusable one before any work. With no name it is `gpu` or, saying why, the CPU.
Device chosen_device(const std::string& name, Device gpu = Device::cuda());

}  // namespace spool::segment
