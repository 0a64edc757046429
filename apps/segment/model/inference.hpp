#pragma once

// Running a model on an image of any size, a tile at a time.

#include <functional>

#include "model/model.hpp"

namespace spool::segment {

/// An image that is read in parts.
struct Source {
  Shape size;
  /// The scaled samples of a box, as float32 [spatial..., C].
  std::function<Tensor(const Box&)> read;
};

struct InferenceOptions {
  /// The side of a tile, which changes only the time and memory. With 0, it is chosen.
  std::int64_t tile = 0;
  bool averages_flips = false;
  bool keeps_probabilities = false;
};

struct Inference {
  Tensor labels;         ///< uint8 [spatial...], on the host.
  Tensor probabilities;  ///< float32 [classes, spatial...], if they were asked for.
};

/// Each pixel gets what it would get if the whole image were done at once.
Inference infer(const Model& model, const Source& source, const InferenceOptions& options);
/// The same for a picture, which is refused by its `name` if it is not like those of training.
Inference infer(const Model& model, const Picture& picture, const std::string& name,
                const InferenceOptions& options);

/// Logits [classes, spatial...] of `box`, from the samples of that box alone.
Tensor logits_of(const Model& model, const Source& source, const Box& box, bool averages_flips);

/// How many pixels `infer` passes through the network, with its tiles' margins.
std::int64_t pixels_inferred(const Model& model, const Shape& size);

}  // namespace spool::segment
