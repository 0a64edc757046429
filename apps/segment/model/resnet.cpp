#include "model/resnet.hpp"

#include <algorithm>
#include <spool/ops/activation.hpp>
#include <spool/ops/elementwise.hpp>
#include <spool/ops/pooling.hpp>

namespace spool::segment {
namespace {

nn::Conv2d conv(std::int64_t in, std::int64_t out, std::int64_t size, std::int64_t stride) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
}

/// Two 3x3 convolutions; or a bottleneck of 1x1, 3x3 and 1x1, which ends four times as wide.
class Block : public nn::Layer {
 public:
  Block(std::int64_t in, std::int64_t width, std::int64_t stride, bool is_bottleneck,
        double momentum) {
    const std::int64_t out = is_bottleneck ? 4 * width : width;
    const auto add = [&](std::int64_t from, std::int64_t to, std::int64_t size, std::int64_t step) {
      const std::string number = std::to_string(units_.size() + 1);
      units_.push_back({&child("conv" + number, conv(from, to, size, step)),
                        &child("bn" + number, nn::BatchNorm2d(to, {.momentum = momentum}))});
    };
    if (is_bottleneck) add(in, width, 1, 1);
    add(is_bottleneck ? width : in, width, 3, stride);
    add(width, out, is_bottleneck ? 1 : 3, 1);
    if (in == out) return;
    downsample_.append(conv(in, out, 1, stride));
    downsample_.append(nn::BatchNorm2d(out, {.momentum = momentum}));
  }

  Tensor forward(Tensor x) const override {
    Tensor y = x;
    for (const Unit& unit : units_) {
      y = (*unit.norm)((*unit.conv)(std::move(y)));
      if (&unit != &units_.back()) y = relu(std::move(y));
    }
    return relu(std::move(y) + downsample_(std::move(x)));
  }

 private:
  struct Unit {
    const nn::Layer* conv;
    const nn::Layer* norm;
  };

  std::vector<Unit> units_;
  nn::Sequential& downsample_ = child("downsample", nn::Sequential());
};

}  // namespace

ResNet::ResNet(std::string_view name, std::int64_t channels, std::int64_t stages, double momentum)
    : conv1_(child("conv1", conv(channels, 64, 7, 2))),
      bn1_(child("bn1", nn::BatchNorm2d(64, {.momentum = momentum}))) {
  const ResNetKind& kind = *std::ranges::find(resnet_kinds, name, &ResNetKind::name);
  for (std::int64_t s = 0; s < stages; ++s) {
    nn::Sequential& stage = child("layer" + std::to_string(s + 1), nn::Sequential());
    const std::int64_t width = std::int64_t{64} << s;
    const std::int64_t out = kind.has_bottlenecks ? 4 * width : width;
    for (int b = 0; b < kind.blocks.at(s); ++b) {
      stage.append(Block(b == 0 ? widths.back() : out, width, b == 0 && s > 0 ? 2 : 1,
                         kind.has_bottlenecks, momentum));
      reach += std::int64_t{kind.has_bottlenecks ? 4 : 8} << s;
    }
    widths.push_back(out);
    stages_.push_back(&stage);
  }
}

Tensors ResNet::forward(Tensor x) const {
  Tensors features = {relu(bn1_(conv1_(std::move(x))))};
  x = max_pool2d(features[0], 3, {.stride = 2, .padding = 1});
  for (const nn::Sequential* stage : stages_) x = features.emplace_back((*stage)(std::move(x)));
  return features;
}

}  // namespace spool::segment
