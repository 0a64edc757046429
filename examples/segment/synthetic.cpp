// Made-up microscope images, for a first run with no data. Streaks as bright as the cells, uneven
// light and noise keep a threshold from solving them.

#include <cmath>
#include <numbers>

#include "dataset.hpp"

namespace segment {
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

Sample synthetic_sample() {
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
  return {Picture(clamp(pixels, 0, 255).to(DType::uint8)), cells.to(DType::uint8)};
}

}  // namespace

Dataset synthetic_dataset() {
  manual_seed(0);  // The same images for every run.
  Dataset data = {{}, {}, {.values = {0, 255}, .format = {}}};
  for (std::size_t i = 0; i < image_count; ++i)
    (is_fifth(i, image_count) ? data.held_out : data.train).push_back(synthetic_sample());
  return data;
}

}  // namespace segment
