#pragma once

// The networks: a U-Net of its own, or a light decoder on a ResNet.

#include <functional>
#include <memory>
#include <spool/nn/containers.hpp>
#include <string>

#include "model/grid.hpp"

namespace spool::segment {

constexpr std::int64_t unlimited_width = 1 << 20;

struct Architecture {
  std::int64_t axes = 2;
  /// "resnet18", "resnet34" or "resnet50"; or nothing, for a U-Net of its own.
  std::string encoder = {};
  std::int64_t width = 16;  ///< The channels at the finest level.
  std::int64_t depth = 4;   ///< How often the size is halved below that level.
  /// The image has this many pixels each way to one of the finest level's: 1, 2 or 4.
  std::int64_t stride = 1;
  std::int64_t merges = 1;    ///< The convolutions at each level of the decoder.
  std::int64_t widest = 128;  ///< A U-Net's channels double at each level, up to this.

  /// Only for volumes, and for each axis: the levels that neither look along it nor halve it, since
  /// it is still much coarser than the others; and how many of the levels after those halve it.
  std::vector<std::int64_t> waits = {};
  std::vector<std::int64_t> halvings = {};

  /// How many of a level's pixels along each axis make one of the next level's.
  [[nodiscard]] Shape pooling(std::int64_t level) const;
  [[nodiscard]] Shape kernel(std::int64_t level) const;
  /// The sides of an input must be multiples of these.
  [[nodiscard]] Shape units() const;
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
  /// The input [1, channels, sides...] within a box.
  using Input = std::function<Tensor(const Box&)>;

  explicit Network(Architecture architecture) : architecture(std::move(architecture)) {}

  /// The logits [1, classes, sides...] that `box` would get if all of an input of `size` were done
  /// at once.
  [[nodiscard]] virtual Tensor part(const Input& input, const Shape& size, const Box& box) const;
  /// `box` with all the input that can change its logits.
  [[nodiscard]] Box with_margin(const Box& box, const Shape& size) const;
  /// How far from a pixel the input can change its logits.
  [[nodiscard]] virtual std::int64_t reach() const = 0;
  /// The key of the filters [out, channels, kernel...] that read the input.
  [[nodiscard]] virtual std::string first_weight() const = 0;

  [[nodiscard]] Device device() const { return parameters().front().device(); }

  const Architecture architecture;
};

/// Its last layer is "head", with a weight [classes, ...] and a bias. The keys of a ResNet start
/// with "encoder.".
std::unique_ptr<Network> make_network(const Architecture& architecture,
                                      const NetworkOptions& options);

}  // namespace spool::segment
