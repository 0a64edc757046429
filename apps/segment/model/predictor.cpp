#include "model/inference.hpp"
#include "model/text.hpp"
#include "spool/segment.hpp"

namespace spool::segment {

Predictor::Predictor(const std::string& model, const PredictorOptions& options)
    : model_(std::make_shared<Model>(Model::load(model))), options_(options) {
  if (options.tile < 0) refuse(fmt::format("tile is {}, but must not be negative", options.tile));
  model_->net->to(options.device);
}

Prediction Predictor::predict(const std::string& path) const {
  return predict(vision::load_image(path), shown(path));
}

Prediction Predictor::predict(const Tensor& pixels) const {
  const Tensor planes = pixels.dim() == 2 ? pixels.unsqueeze(0) : pixels;
  return predict({.pixels = planes.detach().to(Device::cpu()),
                  .bits = planes.dtype() == DType::uint8 ? 8 : 16});
}

Prediction Predictor::predict(vision::Image image, const std::string& name) const {
  if (image.pixels.dim() != model_->architecture.axes + 1 || image.pixels.numel() == 0)
    refuse(
        fmt::format("{} is {}, but must be [C, H, W], and not empty", name, image.pixels.shape()));
  const Inference found = infer(*model_, Picture(std::move(image), model_->input.bands), name,
                                {options_.tile, options_.flips, options_.probabilities});
  return {model_->classes.to_mask(found.labels), found.labels, found.probabilities};
}

const std::vector<std::int64_t>& Predictor::values() const { return model_->classes.values; }

std::vector<std::string> Predictor::names() const {
  std::vector<std::string> names(values().size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = model_->classes.name(i);
  return names;
}

}  // namespace spool::segment
