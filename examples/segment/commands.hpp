#pragma once

#include <cstdint>
#include <spool/error.hpp>
#include <string>

namespace segment {

struct TrainOptions {
  std::string images;  ///< With no folders, the data is synthetic.
  std::string masks;
  std::string out = "segment-out";
  std::int64_t steps = 600;
  std::uint64_t seed = 0;
  std::string device;  ///< By default the best there is.
};

struct PredictOptions {
  std::string model;
  std::string images;
  std::string out;
  std::string device;
  bool overwrite = false;
};

void train(const TrainOptions& options);
void predict(const PredictOptions& options);

/// An error's text without its op and line, which mean nothing to someone who runs the program.
std::string message_of(const spool::Error& error);

}  // namespace segment
