#include "model/inference.hpp"

#include <cmath>
#include <spool/ops/activation.hpp>
#include <spool/ops/creation.hpp>
#include <spool/ops/elementwise.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/reduction.hpp>
#include <spool/tape.hpp>

#include "model/resampling.hpp"

namespace spool::segment {
namespace {

/// The floats that resampling holds at once.
constexpr std::int64_t most_resampled = std::int64_t{1} << 22;

/// Tiles of a grid of `size`, each about `side` of the network's own pixels across.
Tiling tiles_of(const Model& model, const Shape& size, const Shape& working, std::int64_t side) {
  const Architecture& a = model.architecture;
  const std::int64_t classes = model.classes.count();
  if (side == 0 && a.axes == 2)
    side = (std::max(classes, model.input.channels) > 16 ? 256 : 512) * a.stride;
  if (side == 0)
    side = std::llround(std::cbrt(0x1p27 / static_cast<double>(std::max(a.width, 4 * classes))));
  Shape sides = a.units();
  for (std::size_t i = 0; i < size.size(); ++i) {
    const std::int64_t own = std::min(rounded_up(side, sides[i]), working[i]);
    sides[i] = ((own * size[i]) + working[i] - 1) / working[i];
  }
  return {size, sides};
}

/// The size that the network is given, which goes on past the far ends.
Shape padded_size(const Model& model, const Shape& size) {
  return Box::whole(size).aligned(model.architecture.units()).size;
}

/// [1, channels, spatial...]. Past the end of `bounds`, its last pixels are repeated.
Tensor network_input(const Model& model, const Source& source, const Box& wanted,
                     const Box& bounds) {
  const auto axes = static_cast<std::int64_t>(wanted.size.size());
  Box box = wanted;
  Dims order = axes;
  Dims padding;
  for (std::int64_t a = axes; a-- > 0;) {
    const std::int64_t end = wanted.start[a] + wanted.size[a];
    const std::int64_t bound = bounds.start[a] + bounds.size[a];
    box.start[a] = std::min(wanted.start[a], bound - 1);
    box.size[a] = std::min(end, bound) - box.start[a];
    order.push_back(axes - 1 - a);
    padding.push_back(0);
    padding.push_back(std::max<std::int64_t>(end - bound, 0));
  }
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
  const Tensor input =
      pad(cat(parts, -1).permute(order).unsqueeze(0), padding, {.mode = PadMode::replicate});
  return cut(input, wanted, box).to(model.net->device());
}

/// The logits [classes, spatial...] of a box, from the image flipped along `axes`.
Tensor flipped_logits(const Model& model, const Source& source, const Box& box,
                      const std::vector<std::int64_t>& axes) {
  const Shape size = padded_size(model, source.size);
  const auto mirrored = [&](Box part) {
    for (const std::int64_t a : axes) part.start[a] = size[a] - part.start[a] - part.size[a];
    return part;
  };
  Dims dims;
  for (const std::int64_t a : axes) dims.push_back(2 + a);
  const auto flipped = [&](const Tensor& t) { return dims.empty() ? t : flip(t, dims); };
  const auto input = [&](const Box& part) {
    return flipped(network_input(model, source, mirrored(part), Box::whole(source.size)));
  };
  return flipped(model.net->part(input, size, mirrored(box))).select(0, 0);
}

Tensor tile_logits(const Model& model, const Source& source, const Box& box, bool averages_flips) {
  Tensor logits = flipped_logits(model, source, box, {});
  if (!averages_flips) return logits;
  // The logarithms of the mean probabilities are logits too.
  Tensor total = softmax(logits, 0);
  for (unsigned chosen = 1; chosen < 1U << model.flips.size(); ++chosen) {
    std::vector<std::int64_t> axes;
    for (std::size_t i = 0; i < model.flips.size(); ++i) {
      if ((chosen >> i & 1U) != 0) axes.push_back(model.flips[i]);
    }
    total += softmax(flipped_logits(model, source, box, axes), 0);
  }
  return log(total);
}

}  // namespace

Inference Inference::as_stored(const Picture& picture) const {
  Inference stored = *this;
  for (Tensor* part : {&stored.labels, &stored.probabilities}) {
    if (picture.volume && part->defined())
      *part = reoriented(*part, standard_orientation, picture.volume->layout.orientation);
  }
  return stored;
}

Source resampled(const Source& source, const Shape& size) {
  if (size == source.size) return source;
  return {size, [source, resampling = Resampling(source.size, size), size](const Box& box) {
            const std::int64_t shrink =
                std::max<std::int64_t>(volume_of(source.size) / volume_of(size), 1);
            return in_parts(box, most_resampled / shrink, 0, [&](const Box& part) {
              return resampling.apply(source.read(resampling.source_of(part)), part);
            });
          }};
}

Tensor logits_of(const Model& model, const Source& source, const Box& box) {
  const NoGrad unrecorded;
  const Box padded = {box.start, padded_size(model, box.size)};
  return cut((*model.net)(network_input(model, source, padded, box)).select(0, 0), box, box);
}

Inference infer(const Model& model, const Source& source, const Shape& working,
                const InferenceOptions& options) {
  const NoGrad unrecorded;
  const std::int64_t pixels = volume_of(source.size);
  const std::int64_t planes = options.keeps_probabilities ? model.classes.count() : 0;
  std::vector<std::uint8_t> labels(pixels);
  std::vector<float> probabilities(planes * pixels);
  const auto keep = [&](const Box& box, const Tensor& scores, const Tensor& shares) {
    paste(argmax(scores, 0).to(DType::uint8), box, std::span(labels), source.size);
    for (std::int64_t c = 0; c < planes; ++c)
      paste(shares.select(0, c), box, std::span(probabilities).subspan(c * pixels), source.size);
  };

  const Source seen = resampled(source, working);
  const Resampling back(working, source.size);
  const Tiling tiles = tiles_of(model, source.size, working, options.tile);
  for (std::int64_t t = 0; t < tiles.count(); ++t) {
    const Box made = back.source_of(tiles[t]);
    const Tensor logits = tile_logits(model, seen, made, options.averages_flips);
    if (working == source.size) {
      keep(made, logits, planes > 0 ? softmax(logits, 0) : Tensor());
      continue;
    }
    const Tensor shares = softmax(logits, 0).to(Device::cpu());
    for (const Box& part : parts_of(tiles[t], most_resampled / model.classes.count())) {
      const Tensor own =
          back.apply(cut(shares, back.source_of(part), made).permute({1, 2, 3, 0}), part)
              .permute({3, 0, 1, 2});
      keep(part, own, own);
    }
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
               size_at(picture.size(), picture.spacing(), model.input.spacing, name), options);
}

std::int64_t pixels_inferred(const Model& model, const Shape& size) {
  const Tiling tiles = tiles_of(model, size, size, 0);
  // A large volume's margins, and its skips that are made twice, about double the work.
  if (size.size() == 3) return volume_of(size) * (volume_of(size) > 1 << 20 ? 2 : 1);
  std::int64_t pixels = 0;
  for (std::int64_t t = 0; t < tiles.count(); ++t)
    pixels += volume_of(model.net->with_margin(tiles[t], size).size);
  return pixels;
}

}  // namespace spool::segment
