// Made-up microscope images, for a first run with no data. Streaks as bright as the cells, uneven
// light and noise keep a threshold from solving them.

#include <cmath>
#include <numbers>
#include <spool/spool.hpp>

#include "data/dataset.hpp"

namespace spool::segment {
namespace {

constexpr std::size_t image_count = 60;
constexpr std::int64_t side = 128;

double uniform(double low, double high) { return std::lerp(low, high, rand({}).item<double>()); }

/// The squared distance from the centre of a random ellipse, scaled to be 1 on its edge.
Tensor ellipse(double length, double breadth) {
  const Tensor x = arange(side).reshape({1, side}) - uniform(0, side);
  const Tensor y = arange(side).reshape({side, 1}) - uniform(0, side);
  const double angle = uniform(0, std::numbers::pi);
  const double c = std::cos(angle);
  const double s = std::sin(angle);
  return square(((x * c) + (y * s)) / length) + square(((y * c) - (x * s)) / breadth);
}

/// An image, and its mask.
std::pair<Tensor, Tensor> synthetic_pair() {
  Tensor light = 0.25 * exp(-ellipse(90, 60));
  Tensor cells = zeros({side, side}, {.dtype = DType::boolean});
  for (int streak = 0; streak < 5; ++streak) {
    const double brightness = uniform(0.2, 0.5);
    light += brightness * exp(-ellipse(uniform(15, 50), 1.5));
  }
  for (int cell = static_cast<int>(uniform(6, 20)); cell > 0; --cell) {
    const double radius = uniform(4, 9);
    const Tensor distance = ellipse(radius * uniform(1, 1.5), radius);
    light += uniform(0.15, 0.5) * sigmoid(6 * (1 - distance)) * logical_not(cells);
    cells = logical_or(cells, distance < 1);
  }
  const Tensor tint = 0.5 + (0.5 * rand({3, 1, 1}));
  const Tensor pixels =
      (0.15 + (tint * light.unsqueeze(0)) + (0.05 * randn({3, side, side}))) * 255;
  return {clamp(pixels, 0, 255).to(DType::uint8), cells.to(DType::int32) * 255};
}

}  // namespace

Dataset synthetic_dataset(const DataOptions& options) {
  manual_seed(0);  // The same images for every run.
  Dataset data = {{}, {.values = {0, 255}, .format = {}}};
  data.options = options;
  data.store = std::make_shared<Store>(options.cache);
  for (std::size_t i = 0; i < image_count; ++i) {
    const std::string name = fmt::format("synthetic {}", i + 1);
    Sample& sample = data.samples.emplace_back(Sample{{name, name, name}});
    const auto [pixels, mask] = synthetic_pair();
    take_sample(sample, Picture({.pixels = pixels, .is_color = true}, Bands::all), {mask}, options,
                data.store.get());
    for (Region& region : sample.regions) region.label = region.value == 0 ? 0 : 1;
  }
  return data;
}

}  // namespace spool::segment
