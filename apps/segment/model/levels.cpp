#include "model/levels.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace spool::segment {
namespace {

/// A pixel's value, and the median of five on the diagonal through it. An object changes that, and
/// a hot pixel or a dead line does not.
struct Reading {
  double value;
  double smoothed;
  std::int64_t y;
  std::int64_t x;
};

struct Range {
  /// All but `tail` of the readings at each end.
  Range(std::vector<Reading>& readings, double Reading::* part, double tail)
      : low(quantile(readings, part, tail)), high(quantile(readings, part, 1 - tail)) {}

  static double quantile(std::vector<Reading>& readings, double Reading::* part, double share) {
    const auto at =
        readings.begin() + std::llround(share * static_cast<double>(readings.size() - 1));
    std::ranges::nth_element(readings, at, {}, part);
    return (*at).*part;
  }

  [[nodiscard]] bool is_within(double value, double reach) const {
    return value >= low - reach && value <= high + reach;
  }

  double low;
  double high;
};

/// Drops the readings that `is_odd` picks, unless those that are left would all be equal.
template <class Test>
void drop(std::vector<Reading>& readings, const Test& is_odd) {
  const auto first = std::ranges::find_if_not(readings, is_odd);
  const auto differs = [&](const Reading& r) { return !is_odd(r) && r.value != first->value; };
  if (std::any_of(first, readings.end(), differs)) std::erase_if(readings, is_odd);
}

void drop_outliers(std::vector<Reading>& readings) {
  const auto ends = std::ranges::minmax(readings, {}, &Reading::value);
  drop(readings,
       [&](const Reading& r) { return r.value == ends.min.value || r.value == ends.max.value; });
  const Range bulk(readings, &Reading::value, 0.02);
  const double spread = bulk.high - bulk.low;
  // Even sparse objects in a quiet image are not this far out.
  if (spread > 0)
    drop(readings, [&](const Reading& r) { return !bulk.is_within(r.value, 50 * spread); });
  drop(readings, [&](const Reading& r) {
    return !bulk.is_within(r.value, 2 * spread) &&
           std::abs(r.value - r.smoothed) >
               3 * std::abs(r.smoothed - std::midpoint(bulk.low, bulk.high));
  });
}

/// A border that is nearly black, but not of one value, lies around a box in which little is.
void drop_dark_frame(std::vector<Reading>& readings) {
  const double dark = Range::quantile(readings, &Reading::value, 0.98) / 16;
  std::int64_t lit = 0;
  std::int64_t top = INT64_MAX;
  std::int64_t left = INT64_MAX;
  std::int64_t bottom = 0;
  std::int64_t right = 0;
  for (const Reading& r : readings) {
    if (r.value >= 0 && r.value <= dark) continue;
    ++lit;
    top = std::min(top, r.y);
    left = std::min(left, r.x);
    bottom = std::max(bottom, r.y);
    right = std::max(right, r.x);
  }
  if (lit * 5 < std::ssize(readings)) return;
  const auto is_outside = [&](const Reading& r) {
    return r.y < top || r.y > bottom || r.x < left || r.x > right;
  };
  const std::int64_t inside = std::ssize(readings) - std::ranges::count_if(readings, is_outside);
  if (inside * 95 <= lit * 100) drop(readings, is_outside);
}

Level level_of(std::vector<Reading> readings) {
  if (readings.empty()) return {};
  const double least = std::ranges::min(readings, {}, &Reading::value).value;
  std::vector<Reading> all = readings;
  const double upper = Range::quantile(all, &Reading::value, 0.95);
  const bool has_air =
      200 * std::ranges::count_if(all,
                                  [](const Reading& r) { return std::abs(r.value + 950) < 150; }) >
      std::ssize(all);
  drop_outliers(readings);
  drop_dark_frame(readings);
  const double median = Range::quantile(readings, &Reading::value, 0.5);
  std::vector<double> values(readings.size());
  std::ranges::transform(readings, values.begin(), &Reading::value);

  // In units of the range, so that no sum overflows.
  const auto kept = std::ranges::minmax(values);
  const double unit = kept.max > kept.min ? (kept.max / 2) - (kept.min / 2) : 1;
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  for (const double v : values) mean += (v / unit) - (kept.min / unit);
  mean = kept.min + (mean / count * unit);
  double squares = 0;
  for (const double v : values) squares += ((v - mean) / unit) * ((v - mean) / unit);
  return {mean,   std::sqrt(squares / count) * unit, median, kept.min, kept.max, true, least, upper,
          has_air};
}

/// One pixel from each of many even stretches, at no regular place, since images have patterns.
template <class T>
std::vector<Reading> some_readings(const Samples<T>& samples, std::int64_t channel,
                                   std::int64_t width) {
  const std::int64_t stretch = (samples.pixels + most_readings - 1) / most_readings;
  std::vector<Reading> readings;
  readings.reserve(samples.pixels / stretch);
  for (std::int64_t i = 0; (i + 1) * stretch <= samples.pixels; ++i) {
    const std::int64_t at = (i * stretch) + ((i * reading_stride / 64) % stretch);
    const double value = samples.at(channel, at);
    if (std::isnan(value)) continue;
    std::array<double, 5> around{};
    for (std::int64_t k = 0; k < 5; ++k) {
      std::int64_t other = at + ((k - 2) * (width + 1));
      // The diagonal wraps around, or else a hot pixel at an edge would have to stand in for
      // others.
      while (other < 0) other += samples.pixels;
      while (other >= samples.pixels) other -= samples.pixels;
      const double v = samples.at(channel, other);
      around[k] = std::isnan(v) ? value : v;
    }
    // The median of five, with no branch to mispredict.
    const double low = std::max(std::min(around[0], around[1]), std::min(around[3], around[4]));
    const double high = std::min(std::max(around[0], around[1]), std::max(around[3], around[4]));
    readings.push_back({value, std::clamp(value, std::min(low, high), std::max(low, high)),
                        at / width, at % width});
  }
  return readings;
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
      levels.channels.push_back(level_of(some_readings(samples, c, picture.size()[-1])));
    if (with_plain) levels.plain = plain_level(samples, picture.channels.count);
  });
  levels.color =
      levels.channels.size() < 3 ? levels.channels[0] : pooled(std::span(levels.channels).first(3));
  return levels;
}

}  // namespace spool::segment
