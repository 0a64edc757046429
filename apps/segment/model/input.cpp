#include "model/input.hpp"

#include <spool/ops/creation.hpp>

#include "model/text.hpp"

namespace spool::segment {
namespace {

Scaler::Channel standardizing(std::int64_t source, const Level& level, double fill) {
  return {source, level.mean, level.deviation > 0 ? 1 / level.deviation : 1, fill};
}

/// What makes a sample of `from` bits one of `to` bits, where both are 8 or 16.
double depth_factor(int from, int to) {
  if (from == 16 && to == 8) return 1.0 / 257;
  return from == 8 && to == 16 ? 257 : 1;
}

/// Whether a channel may be in the units of the set's, once it is multiplied by `factor`.
bool is_comparable(const Level& own, double factor, const Level& set, bool is_same_type) {
  if (!own.has_data || own.deviation == 0 || set.deviation == 0) return true;
  const double range = set.high - set.low;
  const double median = own.median * factor;
  const double high = own.high * factor;
  if (median < set.low - (range / 4) || median > set.high + (range / 2)) return false;
  // In a file of another type, the numbers are trusted only if they fill about the same range.
  return is_same_type ? high < set.high + (2 * range)
                      : high > set.low + (range / 3) && high < set.high + (range / 2);
}

std::vector<Scaler::Channel> by_set(const Input& input, const Channels& own, const Levels& levels,
                                    const std::string& name) {
  const auto source = [&](std::int64_t c) { return own.count == 1 ? 0 : c; };
  std::int64_t misfit = 0;
  // A file of another depth may hold the same numbers, or the same picture.
  for (const double factor : {depth_factor(own.bits, input.bits), 1.0}) {
    std::vector<Scaler::Channel> channels;
    for (misfit = 0; misfit < input.channels; ++misfit) {
      const Level& level = levels.channels[source(misfit)];
      const Level& set = input.levels[misfit];
      if (!is_comparable(level, factor, set, own.bits == input.bits)) break;
      const Scaler::Channel plain = standardizing(source(misfit), set, 0);
      channels.push_back({plain.source, plain.center / factor, plain.gain * factor,
                          level.has_data ? level.median : set.mean / factor});
    }
    if (misfit == input.channels) return channels;
  }
  const Level& level = levels.channels[source(misfit)];
  refuse(
      fmt::format("{} has values from {:.4g} to {:.4g}, but the training images had {:.4g} to "
                  "{:.4g}, and the model uses their scale",
                  name, level.low, level.high, input.levels[misfit].low, input.levels[misfit].high),
      "save it in their units, or train with --scaling image");
}

/// Some programs add 1,024 to CT, to store it without a sign, and some scale it to 1 or to 255.
bool is_in_other_units(const CtWindow& window, const Level& own) {
  if (own.deviation == 0 || (own.has_air && window.has_air)) return false;
  const bool is_scaled =
      window.has_air && (own.high - own.least < 20 || (own.least == 0 && own.high <= 255));
  return is_scaled || std::abs(own.upper - window.upper) > 700 || own.high < window.low ||
         own.least > window.high;
}

Scaler::Channel in_window(const CtWindow& window, const Level& own, const std::string& name) {
  if (is_in_other_units(window, own)) {
    refuse(fmt::format("{} seems not to be CT in the training images' units: its values are mostly "
                       "from {:.4g} to {:.4g}, and theirs {} to {:.4g}",
                       name, own.least, own.upper, window.has_air ? "from air's -1000" : "up",
                       window.upper),
           "save it in those units, with its rescale slope and intercept; or train with --scaling "
           "image");
  }
  return {window.channel, window.mean, 1 / window.deviation, window.low, window.low, window.high};
}

}  // namespace

Tensor Scaler::apply(const Picture& picture, const Box& box) const {
  const Shape size = picture.size();
  const std::int64_t length = box.size[-1];
  Shape shape = box.size;
  shape.push_back(std::ssize(channels));
  return build<float>(shape, [&](std::span<float> out) {
    picture.visit([&](const auto& samples) {
      float* to = out.data();
      box.for_each_line([&](const Shape& point) {
        for (std::int64_t i = offset_of(point, size), end = i + length; i < end; ++i) {
          for (const Channel& c : channels) *to++ = (*this)(c, samples.at(c.source, i));
        }
      });
    });
  });
}

Scaler Scaler::for_display(const Channels& channels, const Levels& levels) {
  Scaler scaler;
  for (std::int64_t c = 0; c < 3; ++c) {
    const std::int64_t source = std::min(c, channels.count - 1);
    const Level& level = channels.is_color ? levels.color : levels.channels[source];
    scaler.channels.push_back(
        {source, level.low, level.high > level.low ? 1 / (level.high - level.low) : 1, level.low});
  }
  return scaler;
}

Scaler Input::scaler_for(const Channels& own, const Levels& levels, const std::string& name) const {
  const bool is_gray_for_color = own.count == 1 && channels == 3 && (takes_gray || own.was_triple);
  if (own.count != channels && !is_gray_for_color) {
    refuse(fmt::format("{} has {} channel{}, but the model was trained on {}", name, own.count,
                       own.count == 1 ? "" : "s", channels),
           "give it the channels of the training images, or train on images like it");
  }
  if (scaling == Scaling::set) return {by_set(*this, own, levels, name)};
  Scaler scaler = {{}, scaling != Scaling::plain};
  for (std::int64_t c = 0; c < channels; ++c) {
    const std::int64_t source = is_gray_for_color ? 0 : c;
    const Level& band = levels.channels[source];
    const Level& level =
        scaling == Scaling::plain ? levels.plain : (is_color && c < 3 ? levels.color : band);
    scaler.channels.push_back(
        standardizing(source, level, band.has_data ? band.median : level.mean));
  }
  for (const CtWindow& window : windows) {
    const std::int64_t source = is_gray_for_color ? 0 : window.channel;
    scaler.channels[window.channel] = in_window(window, levels.channels[source], name);
    scaler.channels[window.channel].source = source;
  }
  return scaler;
}

Scaler Input::display_for(const Channels& own, const Levels& levels) const {
  Scaler scaler = Scaler::for_display(own, levels);
  if (!layouts || own.is_color) return scaler;
  Scaler::Channel first = scaler.channels[0];
  // A scan has a few voxels that are far brighter than its tissues.
  if (const Level& level = levels.channels[0]; level.deviation > 0)
    first.gain = std::max(first.gain, 1 / (level.mean + (3 * level.deviation) - level.low));
  if (!windows.empty() && windows[0].channel == 0)
    first = {0, windows[0].low, 1 / (windows[0].high - windows[0].low), windows[0].low};
  return {{first, first, first}};
}

}  // namespace spool::segment
