#include "model/inference.hpp"

#include <spool/ops/activation.hpp>
#include <spool/ops/creation.hpp>
#include <spool/ops/elementwise.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/reduction.hpp>
#include <spool/tape.hpp>

namespace spool::segment {
namespace {

/// Tiles start on the grid of the poolings, and have a margin as wide as the network can see.
Tiling tiles_of(const Model& model, const Shape& size, std::int64_t side) {
  if (side == 0) {
    const bool is_wide = std::max(model.classes.count(), model.input.channels) > 16;
    side = (is_wide ? 256 : 512) * model.architecture.stride;
  }
  return {size, rounded_up(side, model.architecture.unit())};
}

Box with_margin(const Model& model, const Box& tile, const Shape& size) {
  return tile.grown(rounded_up(model.net->reach(), model.architecture.unit()))
      .within(Box::whole(size));
}

/// [1, channels, spatial...]
Tensor network_input(const Model& model, const Source& source, const Box& box) {
  const auto axes = static_cast<std::int64_t>(box.size.size());
  Tensors parts = {source.read(box)};
  for (const std::int64_t axis : model.input.positions) {
    Shape shape = filled(axes + 1, 1);
    shape[axis] = box.size[axis];
    const Tensor line = build<float>(shape, [&](std::span<float> out) {
      auto at = static_cast<double>(box.start[axis]);
      for (float& value : out) value = position_value(at++ + 0.5, source.size[axis]);
    });
    Shape whole = box.size;
    whole.push_back(1);
    parts.push_back(line.expand(whole));
  }
  Dims order = axes;
  Dims padding;
  for (std::int64_t a = 0; a < axes; ++a) {
    order.push_back(a);
    const std::int64_t length = box.size[axes - 1 - a];
    padding.push_back(0);
    padding.push_back(rounded_up(length, model.architecture.unit()) - length);
  }
  return pad(cat(parts, -1).permute(order).unsqueeze(0), padding, {.mode = PadMode::replicate});
}

}  // namespace

Tensor logits_of(const Model& model, const Source& source, const Box& box, bool averages_flips) {
  const NoGrad unrecorded;
  const Tensor input = network_input(model, source, box).to(model.net->device());
  Tensor logits = (*model.net)(input);
  if (averages_flips) {
    // The logarithms of the mean probabilities are logits too.
    Tensor total = softmax(logits, 1);
    for (unsigned chosen = 1; chosen < 1U << model.flips.size(); ++chosen) {
      Dims dims;
      for (std::size_t i = 0; i < model.flips.size(); ++i) {
        if ((chosen >> i & 1U) != 0) dims.push_back(2 + model.flips[i]);
      }
      total += flip(softmax((*model.net)(flip(input, dims)), 1), dims);
    }
    logits = log(total);
  }
  return cut(logits.select(0, 0), box, box);
}

Inference infer(const Model& model, const Source& source, const InferenceOptions& options) {
  const Tiling tiles = tiles_of(model, source.size, options.tile);
  const std::int64_t pixels = volume_of(source.size);
  const std::int64_t planes = options.keeps_probabilities ? model.classes.count() : 0;
  std::vector<std::uint8_t> labels(pixels);
  std::vector<float> probabilities(planes * pixels);
  for (std::int64_t t = 0; t < tiles.count(); ++t) {
    const Box tile = tiles[t];
    const Box outer = with_margin(model, tile, source.size);
    const Tensor logits = cut(logits_of(model, source, outer, options.averages_flips), tile, outer);
    paste(argmax(logits, 0).to(DType::uint8), tile, std::span(labels), source.size);
    const Tensor shares = planes > 0 ? softmax(logits, 0) : Tensor();
    for (std::int64_t c = 0; c < planes; ++c)
      paste(shares.select(0, c), tile, std::span(probabilities).subspan(c * pixels), source.size);
  }
  Shape shape = planes;
  for (const std::int64_t length : source.size) shape.push_back(length);
  return {tensor(std::move(labels), source.size),
          planes > 0 ? tensor(std::move(probabilities), shape) : Tensor()};
}

Inference infer(const Model& model, const Picture& picture, const std::string& name,
                const InferenceOptions& options) {
  const Levels levels = measure(picture, model.input.scaling == Scaling::plain);
  const Scaler scaler = model.input.scaler_for(picture.channels, levels, name);
  return infer(model, {picture.size(), [&](const Box& box) { return scaler.apply(picture, box); }},
               options);
}

std::int64_t pixels_inferred(const Model& model, const Shape& size) {
  const Tiling tiles = tiles_of(model, size, 0);
  std::int64_t pixels = 0;
  for (std::int64_t t = 0; t < tiles.count(); ++t)
    pixels += volume_of(with_margin(model, tiles[t], size).size);
  return pixels;
}

}  // namespace spool::segment
