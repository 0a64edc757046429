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

/// The same volume on a grid of another size.
Source resampled(const Source& source, const Shape& size);

struct InferenceOptions {
  /// The side of a tile, which changes only the time and memory. With 0, it is chosen.
  std::int64_t tile = 0;
  bool averages_flips = false;
  bool keeps_probabilities = false;
};

struct Inference {
  /// With its axes in the order of the picture's file.
  [[nodiscard]] Inference as_stored(const Picture& picture) const;

  Tensor labels;         ///< uint8 [spatial...], on the host.
  Tensor probabilities;  ///< float32 [classes, spatial...], if they were asked for.
};

/// Each pixel gets what it would get if the whole image were done at once. The network works on a
/// grid of the size `working`, and its probabilities are brought back to the source's own.
Inference infer(const Model& model, const Source& source, const Shape& working,
                const InferenceOptions& options);
/// The same for a picture, which is refused by its `name` if it is not like those of training.
Inference infer(const Model& model, const Picture& picture, const std::string& name,
                const InferenceOptions& options);

/// Logits [classes, spatial...] of `box`, from the samples of that box alone.
Tensor logits_of(const Model& model, const Source& source, const Box& box);

/// How many pixels `infer` passes through the network, with its tiles' margins.
std::int64_t pixels_inferred(const Model& model, const Shape& size);

}  // namespace spool::segment
