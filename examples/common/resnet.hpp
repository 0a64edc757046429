#pragma once

// ResNet-18 (He and others), under the names of its published weights.

#include <spool/spool.hpp>

namespace resnet {

using namespace spool;

inline nn::Conv2d conv(std::int64_t in, std::int64_t out, std::int64_t size, std::int64_t stride) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
}

struct BasicBlock : nn::Layer {
  BasicBlock(std::int64_t in, std::int64_t out) : in(in), out(out) {
    if (in == out) return;
    downsample.append(conv(in, out, 1, 2));
    downsample.append(nn::BatchNorm2d(out));
  }

  std::int64_t in;
  std::int64_t out;
  nn::Conv2d& conv1 = child("conv1", conv(in, out, 3, in == out ? 1 : 2));
  nn::BatchNorm2d& bn1 = child("bn1", nn::BatchNorm2d(out));
  nn::Conv2d& conv2 = child("conv2", conv(out, out, 3, 1));
  nn::BatchNorm2d& bn2 = child("bn2", nn::BatchNorm2d(out));
  nn::Sequential& downsample = child("downsample", nn::Sequential());

  Tensor forward(Tensor x) const override {
    return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x));
  }
};

struct ResNet18 : nn::Layer {
  static nn::Sequential stage(std::int64_t in, std::int64_t out) {
    return nn::Sequential(BasicBlock(in, out), BasicBlock(out, out));
  }

  nn::Conv2d& conv1 = child("conv1", conv(3, 64, 7, 2));
  nn::BatchNorm2d& bn1 = child("bn1", nn::BatchNorm2d(64));
  nn::Sequential& layer1 = child("layer1", stage(64, 64));
  nn::Sequential& layer2 = child("layer2", stage(64, 128));
  nn::Sequential& layer3 = child("layer3", stage(128, 256));
  nn::Sequential& layer4 = child("layer4", stage(256, 512));
  nn::Linear& fc = child("fc", nn::Linear(512, 1000));

  Tensor forward(Tensor x) const override {
    x = max_pool2d(relu(bn1(conv1(x))), 3, {.stride = 2, .padding = 1});
    return fc(mean(layer4(layer3(layer2(layer1(x)))), {2, 3}));
  }
};

}  // namespace resnet
