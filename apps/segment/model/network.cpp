#include "model/network.hpp"

#include <algorithm>
#include <spool/nn/stateless.hpp>
#include <spool/ops/interpolation.hpp>
#include <spool/ops/pooling.hpp>
#include <spool/ops/rearrange.hpp>

#include "model/resnet.hpp"

namespace spool::segment {
namespace {

/// `count` convolutions, each with a norm and a ReLU. With a stride, the first reads the pixels
/// that it stands for and one more on each side.
template <int Axes>
nn::Sequential convolutions(std::int64_t in, std::int64_t out, std::int64_t count, double momentum,
                            std::int64_t stride = 1) {
  // A Sequential fuses these very types with the ReLU.
  using Norm = std::conditional_t<Axes == 2, nn::BatchNorm2d, nn::BatchNorm3d>;
  nn::Sequential layers;
  for (std::int64_t i = 0; i < count; ++i, in = out, stride = 1) {
    layers.append(
        nn::ConvNd<Axes>(in, out, 2 + stride, {.stride = stride, .padding = 1, .bias = false}));
    layers.append(Norm(out, {.momentum = momentum}));
    layers.append(nn::ReLU());
  }
  return layers;
}

Tensor at_full_size(const Tensor& logits, std::int64_t stride) {
  return stride == 1
             ? logits
             : interpolate(logits, {.scale_factor = stride, .mode = InterpolationMode::linear});
}

template <int Axes>
class UNet : public Network {
 public:
  UNet(const Architecture& a, const NetworkOptions& options)
      : architecture_(a), head_(child("head", nn::ConvNd<Axes>(a.width, options.classes, 1))) {
    const double momentum = options.momentum;
    down_.append(convolutions<Axes>(options.channels, a.width, 2, momentum, a.stride));
    for (std::int64_t level = 0; level < a.depth; ++level)
      down_.append(convolutions<Axes>(a.width_at(level), a.width_at(level + 1), 2, momentum));
    for (std::int64_t level = a.depth; level-- > 0;) {
      const std::int64_t width = a.width_at(level);
      up_.append(nn::ConvTransposeNd<Axes>(a.width_at(level + 1), width, 2, {.stride = 2}));
      merge_.append(convolutions<Axes>(2 * width, width, a.merges, momentum));
    }
  }

  Tensor forward(Tensor x) const override {
    Tensors skips;
    for (std::size_t level = 0; level < up_.size(); ++level) {
      skips.push_back(down_[level](std::move(x)));
      x = Axes == 2 ? max_pool2d(skips.back(), 2) : max_pool3d(skips.back(), 2);
    }
    x = down_[-1](std::move(x));
    for (std::size_t level = 0; level < up_.size(); ++level) {
      x = cat({skips.back(), up_[level](x)}, 1);
      skips.pop_back();
      x = merge_[level](std::move(x));
    }
    return at_full_size(head_(std::move(x)), architecture_.stride);
  }

  /// The lowest level reaches two of its pixels. Each of the others, whose pixels add up to one of
  /// those, reaches two, one more by pooling, and then its merges.
  [[nodiscard]] std::int64_t reach() const override {
    return (5 + architecture_.merges) * architecture_.unit();
  }
  [[nodiscard]] std::string first_weight() const override { return "down.0.0.weight"; }

 private:
  Architecture architecture_;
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
      : architecture_(a),
        encoder_(child("encoder", ResNet(a.encoder, options.channels,
                                         a.depth - (a.stride == 1 ? 1 : 0), options.momentum))),
        head_(child("head", nn::Conv2d(a.width, options.classes, 1))) {
    std::vector<std::int64_t> skips = encoder_.widths;
    if (a.stride == 1) skips.insert(skips.begin(), options.channels);
    std::int64_t below = skips.back();
    for (std::int64_t level = a.depth; level-- > 0;) {
      const std::int64_t width = a.width_at(level);
      merge_.append(convolutions<2>(below + skips[level], width, a.merges, options.momentum));
      below = width;
    }
  }

  Tensor forward(Tensor x) const override {
    Tensors skips = encoder_(x);
    if (architecture_.stride == 1) skips.insert(skips.begin(), x);
    x = skips.back();
    for (const nn::Layer& merge : merge_) {
      skips.pop_back();
      x = merge(cat({skips.back(), interpolate(x, {.scale_factor = 2})}, 1));
    }
    return at_full_size(head_(std::move(x)), architecture_.stride);
  }

  [[nodiscard]] std::int64_t reach() const override {
    return encoder_.reach + ((1 + architecture_.merges) * architecture_.unit());
  }
  [[nodiscard]] std::string first_weight() const override { return "encoder.conv1.weight"; }

 private:
  Architecture architecture_;
  ResNet& encoder_;
  nn::ModuleList& merge_ = child("merge", nn::ModuleList());
  nn::Layer& head_;
};

}  // namespace

std::int64_t Architecture::width_at(std::int64_t level) const {
  if (!encoder.empty()) return width << ((level + 1) / 2);
  return std::min(width << level, widest);
}

std::unique_ptr<Network> make_network(const Architecture& architecture,
                                      const NetworkOptions& options) {
  if (!architecture.encoder.empty()) return std::make_unique<ResNetUNet>(architecture, options);
  if (architecture.axes == 2) return std::make_unique<UNet<2>>(architecture, options);
  return std::make_unique<UNet<3>>(architecture, options);
}

}  // namespace spool::segment
