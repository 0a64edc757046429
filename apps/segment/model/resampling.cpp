#include "model/resampling.hpp"

#include <array>
#include <cmath>
#include <spool/spool.hpp>

namespace spool::segment {
namespace {

/// Where the centre of new voxel `i` is among the old ones' centres.
double old_place(std::int64_t i, std::int64_t from, std::int64_t to) {
  const double at =
      ((static_cast<double>(i) + 0.5) * static_cast<double>(from) / static_cast<double>(to)) - 0.5;
  return std::clamp(at, 0.0, static_cast<double>(from - 1));
}

/// The two old voxels on each side of a new one, as offsets, with their weights.
struct Neighbours {
  std::array<std::int64_t, 2> offsets;
  std::array<float, 2> weights;
};

/// Ties go to the first corner or the last by turns, so that they shift nothing.
std::uint8_t winner(const std::uint8_t* labels, const Neighbours& z, const Neighbours& y,
                    const Neighbours& x, bool is_odd) {
  std::array<std::uint8_t, 8> corners{};
  for (std::size_t i = 0; i < 8; ++i)
    corners[i] = labels[z.offsets[i / 4] + y.offsets[i / 2 % 2] + x.offsets[i % 2]];
  if (std::ranges::count(corners, corners[0]) == 8) return corners[0];
  std::uint8_t best = 0;
  float most = 0;
  for (std::size_t turn = 0; turn < 8; ++turn) {
    const std::uint8_t label = corners[is_odd ? 7 - turn : turn];
    float total = 0;
    for (std::size_t i = 0; i < 8; ++i)
      total += corners[i] == label ? z.weights[i / 4] * y.weights[i / 2 % 2] * x.weights[i % 2] : 0;
    if (total > most) best = label;
    most = std::max(most, total);
  }
  return best;
}

}  // namespace

Resampling::Resampling(const Shape& from, const Shape& to)
    : from_(from), to_(to), filters_(from.size()) {
  for (std::size_t a = 0; a < from.size(); ++a) {
    const double radius = std::max(1.0, static_cast<double>(from[a]) / static_cast<double>(to[a]));
    for (std::int64_t i = 0; i < to[a]; ++i) {
      const double center = old_place(i, from[a], to[a]);
      Filter filter = {std::max<std::int64_t>(std::llround(std::floor(center - radius)) + 1, 0),
                       {}};
      for (auto at = static_cast<double>(filter.first);
           at < std::min(center + radius, static_cast<double>(from[a])); ++at)
        filter.weights.push_back(static_cast<float>(radius - std::abs(at - center)));
      const float total = std::reduce(filter.weights.begin(), filter.weights.end());
      for (float& weight : filter.weights) weight /= total;
      filters_[a].push_back(std::move(filter));
    }
  }
}

Box Resampling::source_of(const Box& box) const {
  Box source = box;
  for (std::size_t a = 0; a < from_.size(); ++a) {
    const Filter& last = filters_[a][box.start[a] + box.size[a] - 1];
    source.start[a] = filters_[a][box.start[a]].first;
    source.size[a] = last.first + std::ssize(last.weights) - source.start[a];
  }
  return source;
}

Tensor Resampling::apply(const Tensor& samples, const Box& box) const {
  const Box source = source_of(box);
  Tensor done = samples.contiguous();
  for (std::size_t a = 0; a < from_.size(); ++a) {
    if (from_[a] == to_[a]) continue;
    Shape shape = done.shape();
    shape[a] = box.size[a];
    const std::int64_t run =
        std::reduce(shape.begin() + a + 1, shape.end(), std::int64_t{1}, std::multiplies());
    const std::span<const Filter> filters =
        std::span(filters_[a]).subspan(box.start[a], box.size[a]);
    const std::int64_t start = source.start[a];
    const std::int64_t length = source.size[a];
    done = build<float>(shape, [&](std::span<float> out) {
      const float* in = done.data<float>().data();
      for (float* to = out.data(); to != out.data() + out.size(); in += length * run) {
        for (const Filter& filter : filters) {
          const float* line = in + ((filter.first - start) * run);
          for (const float weight : filter.weights) {
            for (std::int64_t i = 0; i < run; ++i) to[i] += weight * line[i];
            line += run;
          }
          to += run;
        }
      }
    });
  }
  return done;
}

Tensor Resampling::vote(const Tensor& labels) const {
  std::array<std::vector<Neighbours>, 3> around;
  for (std::int64_t a = 2, stride = 1; a >= 0; stride *= from_[a--]) {
    for (std::int64_t i = 0; i < to_[a]; ++i) {
      const double at = old_place(i, from_[a], to_[a]);
      const auto weight = static_cast<float>(at - std::floor(at));
      around.at(a).push_back(
          {{std::llround(std::floor(at)) * stride, std::llround(std::ceil(at)) * stride},
           {1 - weight, weight}});
    }
  }
  const std::uint8_t* const old = labels.data<std::uint8_t>().data();
  return build<std::uint8_t>(to_, [&](std::span<std::uint8_t> out) {
    auto next = out.begin();
    Box::whole(to_).for_each_line([&](const Shape& point) {
      const Neighbours& z = around[0][point[0]];
      const Neighbours& y = around[1][point[1]];
      std::int64_t parity = point[0] + point[1];
      for (const Neighbours& x : around[2]) *next++ = winner(old, z, y, x, parity++ % 2 == 1);
    });
  });
}

}  // namespace spool::segment
