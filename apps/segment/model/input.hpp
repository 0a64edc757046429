#pragma once

// From a picture's own numbers to a network's.

#include <limits>
#include <numbers>
#include <string>
#include <vector>

#include "model/levels.hpp"

namespace spool::segment {

enum class Scaling : std::uint8_t {
  image,  ///< By each image's own levels: its colours together, and any other band by itself.
  set,    ///< By constants for each channel.
  plain,  ///< By the mean and deviation of all of an image's data, however odd.
  ct      ///< By a `CtWindow`, or like `image` for a channel that has none.
};

/// The Hounsfield units that a channel is clipped to, and standardised by.
struct CtWindow {
  std::int64_t channel = 0;
  double low = 0;
  double high = 0;
  double mean = 0;
  double deviation = 1;
  // As in `Level`, of most training images.
  double upper = 0;
  bool has_air = false;
};

/// Scales one picture.
struct Scaler {
  struct Channel {
    std::int64_t source = 0;  ///< The picture's channel that it is made from.
    double center = 0;
    double gain = 1;
    double fill = 0;  ///< What stands in for no data, before it is scaled.
    double low = -std::numeric_limits<double>::infinity();
    double high = std::numeric_limits<double>::infinity();
  };

  [[nodiscard]] float operator()(const Channel& channel, double value) const {
    const double scaled =
        (std::clamp(std::isnan(value) ? channel.fill : value, channel.low, channel.high) -
         channel.center) *
        channel.gain;
    if (std::abs(scaled) <= linear_range || !tames) return static_cast<float>(scaled);
    // Far values keep their order, but cannot swamp a batch.
    const double excess = std::min(std::log1p(std::abs(scaled) - linear_range), linear_range * 2);
    return static_cast<float>(std::copysign(linear_range + excess, scaled));
  }

  /// float32 [spatial..., C].
  [[nodiscard]] Tensor apply(const Picture& picture, const Box& box) const;

  /// One that gives red, green and blue from 0 to about 1, to look at.
  static Scaler for_display(const Channels& channels, const Levels& levels);

  static constexpr double linear_range = 4;

  std::vector<Channel> channels;
  bool tames = true;
};

/// What a model takes, and how it is scaled.
struct Input {
  /// Refuses a picture that is not like those of training, by its `name`.
  [[nodiscard]] Scaler scaler_for(const Channels& own, const Levels& levels,
                                  const std::string& name) const;

  /// `Scaler::for_display`, but for a volume's first channel alone, and in its window.
  [[nodiscard]] Scaler display_for(const Channels& own, const Levels& levels) const;
  /// The network's channels: the picture's, and then the positions.
  [[nodiscard]] std::int64_t width() const { return channels + std::ssize(positions); }

  Bands bands = Bands::all;
  std::int64_t channels = 3;
  bool is_color = true;
  bool takes_gray = true;  ///< Grey pictures were among the colour ones.
  Scaling scaling = Scaling::plain;
  /// Only for `Scaling::set`: each channel's level over the set, and the bits of its samples.
  std::vector<Level> levels = {};
  int bits = 0;
  /// The axes along which the network is told where each pixel is.
  std::vector<std::int64_t> positions = {};
  std::vector<CtWindow> windows = {};  ///< Only for `Scaling::ct`.
  /// What the names of an image's files end in, if it has one for each channel.
  std::vector<std::string> channel_files = {};
  std::vector<std::string> channel_names = {};  ///< From dataset.json, if there was one.

  // Only for volumes.
  std::optional<Layouts> layouts = std::nullopt;
  Spacing spacing = {};  ///< At which the network works.
};

/// What the network is told of the point `at` pixels from the start of an axis: from about -1.7 to
/// 1.7, which has a deviation of 1.
inline float position_value(double at, std::int64_t length) {
  return static_cast<float>(std::numbers::sqrt3 * ((2 * at / static_cast<double>(length)) - 1));
}

}  // namespace spool::segment
