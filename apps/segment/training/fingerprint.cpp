#include "training/fingerprint.hpp"

#include "model/text.hpp"

namespace spool::segment {
namespace {

using Color = std::vector<double>;

double squared_distance(const Color& a, const Color& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                            [](double x, double y) { return (x - y) * (x - y); });
}

}  // namespace

Fingerprint::Fingerprint(const Dataset& data)
    : samples(data.side(false)), median_size(samples.front()->size), classes(data.classes.count()) {
  for (std::size_t a = 0; a < median_size.size(); ++a) {
    std::vector<std::int64_t> lengths(samples.size());
    std::ranges::transform(samples, lengths.begin(), [&](const Sample* s) { return s->size[a]; });
    std::ranges::sort(lengths);
    median_size[a] = lengths[lengths.size() / 2];
  }
  for (const Sample* sample : samples) {
    pixels += volume_of(sample->size);
    for (const Region& region : sample->regions) {
      if (region.label == unlabelled) continue;
      ClassPrint& own = classes[region.label];
      const auto area = static_cast<double>(region.pixels);
      own.pixels += region.pixels;
      own.edge += static_cast<double>(region.pixels - region.solid);
      const double blob = area / static_cast<double>(region.blobs);
      own.extent += area * (median_size.size() == 2 ? std::sqrt(blob) : std::cbrt(blob));
      own.uses.emplace_back(sample, &region);
      labelled += region.pixels;
    }
  }
  for (ClassPrint& own : classes) {
    const auto area = static_cast<double>(std::max<std::int64_t>(own.pixels, 1));
    own.share = area / static_cast<double>(labelled);
    own.edge /= area;
    own.extent /= area;
  }
  background = std::ranges::max_element(classes, {}, &ClassPrint::pixels) - classes.begin();
}

std::vector<Level> set_levels(const std::vector<const Sample*>& samples, std::int64_t channels) {
  std::vector<Level> levels;
  for (std::int64_t c = 0; c < channels; ++c) {
    std::vector<Level> parts;
    for (const Sample* sample : samples) {
      const Level& level = sample->levels.channels[sample->channels.count == 1 ? 0 : c];
      if (level.has_data) parts.push_back(level);
    }
    // A blank image is often a gap, filled with some value that is far from the data.
    const auto is_blank = [](const Level& level) { return level.deviation == 0; };
    if (!std::ranges::all_of(parts, is_blank)) std::erase_if(parts, is_blank);
    levels.push_back(parts.empty() ? Level() : pooled(parts));
  }
  return levels;
}

Separation separation_under(const Input& input, const Fingerprint& print) {
  std::vector<std::vector<Color>> colors;
  std::vector<Color> centers;
  for (const ClassPrint& own : print.classes) {
    if (own.uses.empty()) continue;
    Color& center = centers.emplace_back(input.channels);
    colors.emplace_back();
    for (const auto& [sample, region] : own.uses) {
      const Scaler scaler =
          input.scaler_for(sample->channels, sample->levels, shown(sample->pair.image));
      Color& color = colors.back().emplace_back();
      for (const Scaler::Channel& channel : scaler.channels) {
        color.push_back(scaler(channel, region->means[channel.source]));
        center[color.size() - 1] += color.back() / static_cast<double>(own.uses.size());
      }
    }
  }
  Separation found;
  for (std::size_t k = 0; k < colors.size(); ++k) {
    const double weight = 1 / static_cast<double>(colors.size() * colors[k].size());
    for (const Color& color : colors[k]) {
      const double own = squared_distance(color, centers[k]);
      const auto is_nearer = [&](const Color& other) {
        return squared_distance(color, other) < own;
      };
      found.confused += std::ranges::any_of(centers, is_nearer) ? weight : 0;
      found.spread += weight * own / static_cast<double>(input.channels);
    }
  }
  found.spread = std::sqrt(found.spread);
  return found;
}

}  // namespace spool::segment
