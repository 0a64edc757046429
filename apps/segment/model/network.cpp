#include "model/network.hpp"

#include <algorithm>
#include <spool/nn/stateless.hpp>
#include <spool/ops/interpolation.hpp>
#include <spool/ops/pooling.hpp>
#include <spool/ops/rearrange.hpp>

#include "model/resnet.hpp"
#include "model/volume_network.hpp"

namespace spool::segment {
namespace {

/// `count` convolutions, each with a norm and a ReLU. With a stride, the first reads the pixels
/// that it stands for and one more on each side.
nn::Sequential convolutions(std::int64_t in, std::int64_t out, std::int64_t count, double momentum,
                            std::int64_t stride = 1) {
  nn::Sequential layers;
  for (std::int64_t i = 0; i < count; ++i, in = out, stride = 1) {
    layers.append(nn::Conv2d(in, out, 2 + stride, {.stride = stride, .padding = 1, .bias = false}));
    layers.append(nn::BatchNorm2d(out, {.momentum = momentum}));
    layers.append(nn::ReLU());
  }
  return layers;
}

Tensor at_full_size(const Tensor& logits, std::int64_t stride) {
  return stride == 1
             ? logits
             : interpolate(logits, {.scale_factor = stride, .mode = InterpolationMode::linear});
}

class UNet : public Network {
 public:
  UNet(const Architecture& a, const NetworkOptions& options)
      : Network(a), head_(child("head", nn::Conv2d(a.width, options.classes, 1))) {
    const double momentum = options.momentum;
    down_.append(convolutions(options.channels, a.width, 2, momentum, a.stride));
    for (std::int64_t level = 0; level < a.depth; ++level)
      down_.append(convolutions(a.width_at(level), a.width_at(level + 1), 2, momentum));
    for (std::int64_t level = a.depth; level-- > 0;) {
      const std::int64_t width = a.width_at(level);
      up_.append(nn::ConvTranspose2d(a.width_at(level + 1), width, 2, {.stride = 2}));
      merge_.append(convolutions(2 * width, width, a.merges, momentum));
    }
  }

  Tensor forward(Tensor x) const override {
    Tensors skips;
    for (std::size_t level = 0; level < up_.size(); ++level) {
      skips.push_back(down_[level](std::move(x)));
      x = max_pool2d(skips.back(), 2);
    }
    x = down_[-1](std::move(x));
    for (std::size_t level = 0; level < up_.size(); ++level) {
      x = cat({skips.back(), up_[level](x)}, 1);
      skips.pop_back();
      x = merge_[level](std::move(x));
    }
    return at_full_size(head_(std::move(x)), architecture.stride);
  }

  /// The lowest level reaches two of its pixels. Each of the others, whose pixels add up to one of
  /// those, reaches two, one more by pooling, and then its merges.
  [[nodiscard]] std::int64_t reach() const override {
    return (5 + architecture.merges) * architecture.units()[0];
  }
  [[nodiscard]] std::string first_weight() const override { return "down.0.0.weight"; }

 private:
  nn::ModuleList& down_ = child("down", nn::ModuleList());
  nn::ModuleList& up_ = child("up", nn::ModuleList());
  nn::ModuleList& merge_ = child("merge", nn::ModuleList());
  nn::Layer& head_;
};

/// A ResNet's finest level is at half the size. With a stride of 1 the decoder has one more, which
/// reads the input itself.
class ResNetUNet : public Network {
 public:
  ResNetUNet(const Architecture& a, const NetworkOptions& options)
      : Network(a),
        encoder_(child("encoder", ResNet(a.encoder, options.channels,
                                         a.depth - (a.stride == 1 ? 1 : 0), options.momentum))),
        head_(child("head", nn::Conv2d(a.width, options.classes, 1))) {
    std::vector<std::int64_t> skips = encoder_.widths;
    if (a.stride == 1) skips.insert(skips.begin(), options.channels);
    std::int64_t below = skips.back();
    for (std::int64_t level = a.depth; level-- > 0;) {
      const std::int64_t width = a.width_at(level);
      merge_.append(convolutions(below + skips[level], width, a.merges, options.momentum));
      below = width;
    }
  }

  Tensor forward(Tensor x) const override {
    Tensors skips = encoder_(x);
    if (architecture.stride == 1) skips.insert(skips.begin(), x);
    x = skips.back();
    for (const nn::Layer& merge : merge_) {
      skips.pop_back();
      x = merge(cat({skips.back(), interpolate(x, {.scale_factor = 2})}, 1));
    }
    return at_full_size(head_(std::move(x)), architecture.stride);
  }

  [[nodiscard]] std::int64_t reach() const override {
    return encoder_.reach + ((1 + architecture.merges) * architecture.units()[0]);
  }
  [[nodiscard]] std::string first_weight() const override { return "encoder.conv1.weight"; }

 private:
  ResNet& encoder_;
  nn::ModuleList& merge_ = child("merge", nn::ModuleList());
  nn::Layer& head_;
};

}  // namespace

std::int64_t Architecture::width_at(std::int64_t level) const {
  if (!encoder.empty()) return width << ((level + 1) / 2);
  return std::min(width << level, widest);
}

Shape Architecture::pooling(std::int64_t level) const {
  Shape factors = filled(axes, 2);
  for (std::size_t a = 0; a < waits.size(); ++a)
    factors[a] = level >= waits[a] && level < waits[a] + halvings[a] ? 2 : 1;
  return factors;
}

Shape Architecture::kernel(std::int64_t level) const {
  Shape taps = filled(axes, 3);
  for (std::size_t a = 0; a < waits.size(); ++a) taps[a] = level >= waits[a] ? 3 : 1;
  return taps;
}

Shape Architecture::units() const {
  Shape sides = filled(axes, stride << depth);
  for (std::size_t a = 0; a < halvings.size(); ++a) sides[a] = std::int64_t{1} << halvings[a];
  return sides;
}

Box Network::with_margin(const Box& box, const Shape& size) const {
  return box.grown(reach()).aligned(architecture.units()).within(Box::whole(size));
}

Tensor Network::part(const Input& input, const Shape& size, const Box& box) const {
  const Box outer = with_margin(box, size);
  return cut((*this)(input(outer)), box, outer);
}

std::unique_ptr<Network> make_network(const Architecture& architecture,
                                      const NetworkOptions& options) {
  if (!architecture.encoder.empty()) return std::make_unique<ResNetUNet>(architecture, options);
  if (architecture.axes == 2) return std::make_unique<UNet>(architecture, options);
  return make_volume_network(architecture, options);
}

}  // namespace spool::segment
