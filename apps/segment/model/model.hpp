#pragma once

// A network with all that is needed to use it. docs/files.md describes its file.

#include <filesystem>

#include "model/classes.hpp"
#include "model/input.hpp"
#include "model/network.hpp"

namespace spool::segment {

constexpr const char* model_file = "model.safetensors";

struct Description {
  Architecture architecture;
  Input input;
  Classes classes;
  MaskRules rules = {};
  /// The axes along which it was trained on flipped patches.
  std::vector<std::int64_t> flips = {};
  /// False for the model of a run that may still go on.
  bool is_finished = true;
};

struct Model : Description {
  /// With fresh weights, and batch norms of this momentum.
  explicit Model(Description description, double momentum = 0.1);

  /// From a file, or from the folder of a run.
  static Model load(const std::filesystem::path& place);
  void save(const std::filesystem::path& path) const;

  std::unique_ptr<Network> net;
};

/// What the model in a file is, without its weights.
Description describe_model(const std::filesystem::path& path);

}  // namespace spool::segment
