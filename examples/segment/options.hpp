#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace segment {

struct MaskOptions {
  std::vector<std::string> ignore;
  std::optional<int> threshold;
  bool all_values = false;
};

struct DataOptions : MaskOptions {
  std::string images;  ///< With no folders, the data is synthetic.
  std::string masks;
  std::string val_images;  ///< With none, some of the others are held out.
  std::string val_masks;
  std::string mask_suffix;
};

struct TrainOptions : DataOptions {
  std::string out = "segment-out";
  std::optional<std::int64_t> steps;
  std::int64_t save_every = 100;
  std::uint64_t seed = 0;
  std::string device;  ///< By default the best there is.
  bool resume = false;
};

struct PredictOptions {
  std::string model;
  std::string images;
  std::string out;
  std::string device;
  std::int64_t tile = 512;
  bool overwrite = false;
};

}  // namespace segment
