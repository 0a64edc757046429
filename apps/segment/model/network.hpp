#pragma once

// The networks: a U-Net of its own, or a light decoder on a ResNet.

#include <memory>
#include <spool/nn/containers.hpp>
#include <string>

namespace spool::segment {

constexpr std::int64_t unlimited_width = 1 << 20;

struct Architecture {
  std::int64_t axes = 2;
  /// "resnet18", "resnet34" or "resnet50"; or nothing, for a U-Net of its own.
  std::string encoder;
  std::int64_t width = 16;  ///< The channels at the finest level.
  std::int64_t depth = 4;   ///< How often the size is halved below that level.
  /// The image has this many pixels each way to one of the finest level's: 1, 2 or 4.
  std::int64_t stride = 1;
  std::int64_t merges = 1;    ///< The convolutions at each level of the decoder.
  std::int64_t widest = 128;  ///< A U-Net's channels double at each level, up to this.

  /// The sides of an input must be multiples of this.
  [[nodiscard]] std::int64_t unit() const { return stride << depth; }
  /// The channels of a U-Net's level, or of a ResNet's decoder there.
  [[nodiscard]] std::int64_t width_at(std::int64_t level) const;
};

struct NetworkOptions {
  std::int64_t channels = 0;
  std::int64_t classes = 0;
  double momentum = 0.1;  ///< Of its batch norms.
};

/// From [N, channels, sides...] to logits [N, classes, sides...].
class Network : public nn::Layer {
 public:
  /// How far from a pixel the input can change its logits.
  [[nodiscard]] virtual std::int64_t reach() const = 0;
  /// The key of the filters [out, channels, kernel...] that read the input.
  [[nodiscard]] virtual std::string first_weight() const = 0;

  [[nodiscard]] Device device() const { return parameters().front().device(); }
};

/// Its last layer is "head", with a weight [classes, ...] and a bias. The keys of a ResNet start
/// with "encoder.".
std::unique_ptr<Network> make_network(const Architecture& architecture,
                                      const NetworkOptions& options);

}  // namespace spool::segment
