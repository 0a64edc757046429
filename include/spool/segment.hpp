#pragma once

// The models that `segment train` writes, in the optional library `spool::segment`.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "spool/vision.hpp"

namespace spool::segment {
struct Model;
}

#pragma GCC visibility push(default)
namespace spool::segment {

/// The options of `Predictor`, which are those of `segment predict`.
struct PredictorOptions {
  Device device = Device::cpu();  ///< Where the network runs. Results are on the host.
  /// The side of the part of an image that is done at once, which changes only the time and memory.
  /// With 0, it is chosen.
  std::int64_t tile = 0;
  bool flips = false;          ///< Averages over the flips that the model was trained with.
  bool probabilities = false;  ///< Also gives `Prediction::probabilities`.
};

/// What a model finds in one image. For a volume, [H, W] is [D, H, W] in its file's own order.
struct Prediction {
  vision::Mask mask;     ///< In the training masks' own values: what `segment predict` writes.
  Tensor labels;         ///< uint8 [H, W]: the number of each pixel's class.
  Tensor probabilities;  ///< float32 [classes, H, W], or undefined if they were not asked for.
};

/// A trained model with its preprocessing. A model or an image that cannot be used throws a
/// `std::runtime_error` that names the cause.
class Predictor {
 public:
  /// `model` is a model.safetensors, or its folder.
  explicit Predictor(const std::string& model, const PredictorOptions& options = {});

  /// For an image's or a volume's file.
  [[nodiscard]] Prediction predict(const std::string& path) const;
  /// For one that has a file for each channel, in the order of training.
  [[nodiscard]] Prediction predict_channels(const std::vector<std::string>& paths) const;
  /// For what `vision::load_volume` gave.
  [[nodiscard]] Prediction predict(vision::Volume volume,
                                   const std::string& name = "the volume") const;
  /// For what `vision::load_image` gave. `name` is what an error calls it.
  [[nodiscard]] Prediction predict(vision::Image image,
                                   const std::string& name = "the image") const;
  /// For raw values [C, H, W] or [H, W] on any device, with no alpha: uint8, int32 for 16 bits, or
  /// floats, in which NaN means no data. A volume, [C, D, H, W] or [D, H, W], is taken to have the
  /// spacing and the order of axes of the training volumes, and is refused if they differed in
  /// those.
  [[nodiscard]] Prediction predict(const Tensor& pixels) const;

  /// The mask value of each class.
  [[nodiscard]] const std::vector<std::int64_t>& values() const;
  /// The name of each class, or its value as text.
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::shared_ptr<const Model> model_;
  PredictorOptions options_;
};

}  // namespace spool::segment
#pragma GCC visibility pop
