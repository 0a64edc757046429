#include <utility>

#include "data/regions.hpp"

namespace spool::segment {
namespace {

/// Of a region, for its means.
constexpr std::int64_t most_points = 256;

/// Pixels of one place, side by side along x.
struct Run {
  std::int64_t begin;
  std::int64_t end;
  std::uint8_t place;
  std::int32_t blob = -1;
};

void find_runs(const std::uint8_t* line, std::int64_t length, std::vector<Run>& runs) {
  runs.clear();
  for (std::int64_t begin = 0, end = 0; begin < length; begin = end) {
    while (end < length && line[end] == line[begin]) ++end;
    runs.push_back({begin, end, line[begin]});
  }
}

/// Joins the runs of each line to those of the lines before that touch it.
class Blobs {
 public:
  explicit Blobs(std::vector<Region>& regions) : regions_(regions) {}

  void join(const std::vector<Run>& above, std::vector<Run>& runs, bool is_same_slice) {
    auto first = above.begin();
    for (Run& run : runs) {
      Region& region = regions_[run.place];
      while (first != above.end() && first->end < run.begin) ++first;
      for (auto other = first; other != above.end() && other->begin <= run.end; ++other) {
        if (other->place != run.place) continue;
        const std::int64_t shared =
            std::min(run.end, other->end) - std::max(run.begin, other->begin);
        if (is_same_slice) region.solid += std::max<std::int64_t>(shared - 1, 0);
        const std::int32_t root = root_of(other->blob);
        run.blob = run.blob < 0 ? root : root_of(run.blob);
        if (root != run.blob) --region.blobs;
        parents_[root] = run.blob;
      }
      // The line above is the last to be joined.
      if (run.blob >= 0 || !is_same_slice) continue;
      run.blob = static_cast<std::int32_t>(parents_.size());
      parents_.push_back(run.blob);
      ++region.blobs;
    }
  }

 private:
  std::int32_t root_of(std::int32_t blob) {
    while (parents_[blob] != blob) blob = parents_[blob] = parents_[parents_[blob]];
    return blob;
  }

  std::vector<Region>& regions_;
  std::vector<std::int32_t> parents_;
};

void measure_shapes(const Tensor& places, std::vector<Region>& regions) {
  const Shape& size = places.shape();
  Blobs blobs(regions);
  std::vector<Run> above;
  std::vector<Run> runs;
  // The lines of a volume's slice, and of the one before.
  std::vector<std::vector<Run>> slice;
  std::vector<std::vector<Run>> before;
  for (Region& region : regions) region.center.assign(size.size(), 0);
  Box::whole(size).for_each_line([&](const Shape& point) {
    find_runs(&places.data<std::uint8_t>()[offset_of(point, size)], size[-1], runs);
    if (point[-2] == 0) {
      above.clear();
      before = std::exchange(slice, {});
    }
    for (std::int64_t y = std::max<std::int64_t>(point[-2] - 1, 0);
         y < std::min(point[-2] + 2, std::ssize(before)); ++y)
      blobs.join(before[y], runs, false);
    blobs.join(above, runs, true);
    if (size.size() == 3) slice.push_back(runs);
    for (const Run& run : runs) {
      Region& region = regions[run.place];
      const std::int64_t length = run.end - run.begin;
      region.pixels += length;
      for (std::size_t a = 0; a < size.size(); ++a) {
        const std::int64_t twice = a + 1 == size.size() ? run.begin + run.end : (2 * point[a]) + 1;
        region.center[a] += static_cast<double>(twice * length) / 2;
      }
    }
    std::swap(above, runs);
  });
  for (Region& region : regions) {
    for (std::size_t a = 0; a < size.size(); ++a)
      region.center[a] /= static_cast<double>(region.pixels * size[a]);
  }
}

/// Takes one pixel from each of `most_points` even stretches of a region's pixels. Its place in the
/// stretch varies, or else the points of a rectangle could all lie in one column.
void choose_points(const Tensor& places, std::vector<Region>& regions) {
  const std::span<const std::uint8_t> all = places.data<std::uint8_t>();
  const auto rank_of_next = [](const Region& region) {
    const std::int64_t count = std::min(region.pixels, most_points);
    const std::int64_t i = std::ssize(region.anchors);
    return (i * region.pixels / count) + ((i + 1) * 40503 / 64 % (region.pixels / count));
  };
  std::vector<std::int64_t> to_skip(regions.size());
  std::ranges::transform(regions, to_skip.begin(), rank_of_next);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (to_skip[all[i]]-- != 0) continue;
    Region& region = regions[all[i]];
    const std::int64_t rank = rank_of_next(region);
    region.anchors.push_back(static_cast<std::int64_t>(i));
    to_skip[all[i]] = rank_of_next(region) - rank - 1;
  }
}

/// Without the highest and lowest tenth, where a hot pixel or an undeclared gap would be.
template <class T>
double trimmed_mean(const Samples<T>& samples, std::int64_t channel,
                    const std::vector<std::int64_t>& points) {
  std::vector<double> values;
  for (const std::int64_t point : points) {
    if (const double v = samples.at(channel, point); !std::isnan(v)) values.push_back(v);
  }
  std::ranges::sort(values);
  const std::int64_t tail = std::ssize(values) / 10;
  return std::accumulate(values.begin() + tail, values.end() - tail, 0.0) /
         static_cast<double>(std::ssize(values) - (2 * tail));
}

}  // namespace

void measure_regions(const Tensor& places, const Picture& picture, std::vector<Region>& regions) {
  measure_shapes(places, regions);
  choose_points(places, regions);
  const std::int64_t most_anchors =
      std::clamp<std::int64_t>(places.numel() / 2048, 16, most_points);
  for (Region& region : regions) {
    picture.visit([&](const auto& samples) {
      for (std::int64_t c = 0; c < picture.channels.count; ++c)
        region.means.push_back(trimmed_mean(samples, c, region.anchors));
    });
    const std::int64_t points = std::ssize(region.anchors);
    std::vector<std::int64_t> kept(std::min(points, most_anchors));
    for (std::int64_t i = 0; i < std::ssize(kept); ++i)
      kept[i] = region.anchors[((2 * i) + 1) * points / (2 * std::ssize(kept))];
    region.anchors = std::move(kept);
  }
}

}  // namespace spool::segment
