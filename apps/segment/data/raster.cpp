#include "data/raster.hpp"

#include <algorithm>
#include <cmath>
#include <spool/spool.hpp>
#include <vector>

#include "model/text.hpp"

namespace spool::segment {
namespace {

/// The first whole number from `at` on, kept within 0 to `size`.
std::int64_t first_from(double at, std::int64_t size) {
  return static_cast<std::int64_t>(std::clamp(std::ceil(at), 0.0, static_cast<double>(size)));
}

}  // namespace

Raster::Raster(const Shape& size)
    : height(size.size() == 2 ? size[0] : 0), width(size.size() == 2 ? size[1] : 0) {
  if (height < 1 || width < 1 || height > most_drawn / width)
    refuse(fmt::format("a mask of the shape {} cannot be drawn", size));
  pixels_.resize(height * width);
}

Tensor Raster::mask() const { return tensor(pixels_, {height, width}); }

void Raster::span(std::int64_t y, double first, double last) {
  const std::int64_t start = first_from(first, width);
  const std::int64_t end = first_from(std::floor(last) + 1, width);
  if (y >= 0 && y < height && start < end)
    std::fill_n(pixels_.begin() + (y * width) + start, end - start, value);
}

void Raster::polygon(std::span<const Point> corners, double margin) {
  // An edge has its upper end and not its lower, so each row is crossed an even number of times.
  std::vector<std::pair<Point, Point>> edges;
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const Point a = corners[i];
    const Point b = corners[(i + 1) % corners.size()];
    if (a.y != b.y) edges.push_back(a.y < b.y ? std::pair(a, b) : std::pair(b, a));
  }
  if (edges.empty()) return;
  std::ranges::sort(edges, std::greater(), [](const auto& edge) { return edge.first.y; });
  std::vector<std::pair<Point, Point>> active;
  std::vector<double> crossings;
  for (std::int64_t y = first_from(edges.back().first.y, height);
       y < height && !(edges.empty() && active.empty()); ++y) {
    const auto level = static_cast<double>(y);
    for (; !edges.empty() && edges.back().first.y <= level; edges.pop_back())
      active.push_back(edges.back());
    std::erase_if(active, [&](const auto& edge) { return edge.second.y <= level; });
    crossings.clear();
    for (const auto& [a, b] : active)
      crossings.push_back(a.x + ((level - a.y) * (b.x - a.x) / (b.y - a.y)));
    std::ranges::sort(crossings);
    for (std::size_t i = 0; i + 1 < crossings.size(); i += 2)
      span(y, std::floor(crossings[i] - margin) + 1, crossings[i + 1] + margin);
  }
}

void Raster::disc(Point centre, double radius) {
  const std::int64_t end = first_from(centre.y + radius, height);
  for (std::int64_t y = first_from(centre.y - radius, height); y < end; ++y) {
    const double rise = static_cast<double>(y) - centre.y;
    const double reach = std::sqrt(std::max((radius * radius) - (rise * rise), 0.0));
    span(y, centre.x - reach, centre.x + reach);
  }
}

}  // namespace spool::segment
