#include "model/levels.hpp"

#include <algorithm>

namespace spool::segment {
namespace {

constexpr std::int64_t most_pixels = 1 << 16;
/// A value is an outlier if it is beyond the bulk by more than `fence` times the bulk's range. The
/// bulk is all but `tail` of the values at each end.
constexpr double tail = 0.02;
constexpr double fence = 3;

double quantile(std::vector<double>& values, double share) {
  const auto at =
      values.begin() + static_cast<std::int64_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

/// Drops the values that `is_odd` picks, unless those that are left would all be equal.
template <class Test>
void drop(std::vector<double>& values, const Test& is_odd) {
  std::vector<double> rest = values;
  std::erase_if(rest, is_odd);
  if (std::ranges::adjacent_find(rest, std::not_equal_to()) != rest.end()) values = std::move(rest);
}

Level level_of(std::vector<double> values) {
  if (values.empty()) return {};
  const auto ends = std::ranges::minmax(values);
  drop(values, [&](double v) { return v == ends.min || v == ends.max; });
  const double low = quantile(values, tail);
  const double high = quantile(values, 1 - tail);
  const double reach = fence * (high - low);
  drop(values, [&](double v) { return v < low - reach || v > high + reach; });

  // In units of the range, so that no sum overflows.
  const auto kept = std::ranges::minmax(values);
  const double unit = kept.max > kept.min ? (kept.max / 2) - (kept.min / 2) : 1;
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  for (const double v : values) mean += (v / unit) - (kept.min / unit);
  mean = kept.min + (mean / count * unit);
  double squares = 0;
  for (const double v : values) squares += ((v - mean) / unit) * ((v - mean) / unit);
  return {mean, std::sqrt(squares / count) * unit, quantile(values, 0.5), kept.min, kept.max, true};
}

/// One pixel from each of many even stretches, at no regular place, since images have patterns.
template <class T>
std::vector<double> some_values(const Samples<T>& samples, std::int64_t channel) {
  const std::int64_t stretch = (samples.pixels + most_pixels - 1) / most_pixels;
  std::vector<double> values;
  for (std::int64_t i = 0; (i + 1) * stretch <= samples.pixels; ++i) {
    const double v = samples.at(channel, (i * stretch) + ((i * 40503 / 64) % stretch));
    if (!std::isnan(v)) values.push_back(v);
  }
  return values;
}

template <class T>
Level plain_level(const Samples<T>& samples, std::int64_t channels) {
  const auto mean_of = [&](const auto& term) {
    double total = 0;
    double count = 0;
    for (std::int64_t c = 0; c < channels; ++c) {
      for (std::int64_t i = 0; i < samples.pixels; ++i) {
        const double v = samples.at(c, i);
        if (std::isnan(v)) continue;
        total += term(v);
        ++count;
      }
    }
    return total / std::max(count, 1.0);
  };
  const double mean = mean_of([](double v) { return v; });
  return {mean, std::sqrt(mean_of([&](double v) { return (v - mean) * (v - mean); }))};
}

}  // namespace

Level pooled(std::span<const Level> parts) {
  const auto count = static_cast<double>(parts.size());
  Level all = {.low = parts[0].low, .high = parts[0].high, .has_data = parts[0].has_data};
  for (const Level& part : parts) {
    all.mean += part.mean / count;
    all.low = std::min(all.low, part.low);
    all.high = std::max(all.high, part.high);
  }
  for (const Level& part : parts)
    all.deviation = std::hypot(all.deviation, part.deviation, part.mean - all.mean);
  all.deviation /= std::sqrt(count);
  return all;
}

Levels measure(const Picture& picture, bool with_plain) {
  Levels levels;
  picture.visit([&](const auto& samples) {
    for (std::int64_t c = 0; c < picture.channels.count; ++c)
      levels.channels.push_back(level_of(some_values(samples, c)));
    if (with_plain) levels.plain = plain_level(samples, picture.channels.count);
  });
  levels.color = levels.channels.size() < 3 ? levels.channels[0]
                                            : pooled(std::span(levels.channels).first(3));
  return levels;
}

}  // namespace spool::segment
