#include "training/ct.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/names.hpp"

namespace spool::segment {
namespace {

constexpr double air = -1000;

const Level& level_in(const Sample& sample, std::int64_t channel) {
  return sample.levels.channels[sample.channels.count == 1 ? 0 : channel];
}

/// Of some pixels of every class but the background, with about as many for each.
std::vector<double> class_values(const Dataset& data, const Fingerprint& print,
                                 std::int64_t channel) {
  constexpr std::size_t most_images = 32;
  constexpr std::size_t each_class = 2048;
  std::vector<double> values;
  for (std::size_t k = 0; k < print.classes.size(); ++k) {
    const auto& uses = print.classes[k].uses;
    const std::size_t images = k == print.background ? 0 : std::min(uses.size(), most_images);
    for (std::size_t i = 0; i < images; ++i) {
      const auto& [sample, region] = uses[i * uses.size() / images];
      const Scaler raw = {{{sample->channels.count == 1 ? 0 : channel, 0, 1, air}}, false};
      const std::size_t points = each_class / images;
      for (std::size_t p = 0; p < points; ++p) {
        const Shape point =
            point_at(region->anchors[p * region->anchors.size() / points], sample->size);
        values.push_back(
            data.store->read(sample->entry, {point, filled(point.size(), 1)}, raw).samples[0]);
      }
    }
  }
  return values;
}

CtWindow window_for(const Dataset& data, const Fingerprint& print, std::int64_t channel) {
  std::vector<double> values = class_values(data, print, channel);
  std::ranges::sort(values);
  const std::size_t tail = values.size() / 200;
  const double low = values[tail];
  const double high = values[values.size() - 1 - tail];
  std::vector<double> uppers;
  std::size_t with_air = 0;
  for (const Sample* sample : print.samples) {
    uppers.push_back(level_in(*sample, channel).upper);
    with_air += level_in(*sample, channel).has_air ? 1 : 0;
  }
  std::ranges::sort(uppers);
  const bool has_air = 2 * with_air >= uppers.size();
  // Half as much again on each side shows what the classes border on.
  double width = std::max(high - low, has_air ? 100.0 : 0.0);
  if (width == 0) width = level_in(*print.samples[0], channel).deviation + 1;
  // Scanners fill what they did not see with various values below air's.
  const double floor = has_air && low >= air - 100 ? air : -HUGE_VAL;
  return {channel,
          std::max(low - (width / 2), floor),
          std::max(high, floor) + (width / 2),
          std::midpoint(low, high),
          width / 4,
          uppers[uppers.size() / 2],
          has_air};
}

}  // namespace

std::vector<std::int64_t> ct_channels(const Dataset& data, const Fingerprint& print) {
  const std::vector<std::string>& modalities = data.options.modalities;
  std::vector<std::int64_t> found;
  for (std::int64_t c = 0; c < print.samples[0]->channels.count; ++c) {
    const auto looks_so = [&](const Sample* sample) {
      const Level& level = level_in(*sample, c);
      return level.has_air && level.median > air - 100 && level.median < 400 && level.high > -200;
    };
    if (c < std::ssize(modalities)
            ? lower(modalities[c]) == "ct"
            : data.options.layouts && std::ranges::all_of(print.samples, looks_so))
      found.push_back(c);
  }
  return found;
}

std::vector<CtWindow> ct_windows(const Dataset& data, const Fingerprint& print,
                                 std::int64_t channels) {
  const std::vector<std::int64_t> known = ct_channels(data, print);
  std::vector<CtWindow> windows;
  for (std::int64_t c = 0; c < channels; ++c) {
    if (known.empty() || std::ranges::count(known, c) > 0)
      windows.push_back(window_for(data, print, c));
  }
  return windows;
}

}  // namespace spool::segment
