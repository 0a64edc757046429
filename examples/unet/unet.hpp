#pragma once

#include <cstdint>
#include <spool/spool.hpp>
#include <utility>
#include <vector>

namespace unet {

using namespace spool;

inline nn::Sequential double_conv(std::int64_t in, std::int64_t out) {
  return nn::Sequential(nn::Conv2d(in, out, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(out),
                        nn::ReLU(), nn::Conv2d(out, out, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(out), nn::ReLU());
}

/// A U-Net with `depth` poolings, whose width doubles at each. It takes images whose sides are
/// multiples of 2^depth, and gives logits of the same size.
struct UNet : nn::Layer {
  nn::ModuleList& down = child("down", nn::ModuleList());
  nn::ModuleList& up = child("up", nn::ModuleList());
  nn::ModuleList& merge = child("merge", nn::ModuleList());
  nn::Conv2d& head;

  UNet(std::int64_t channels, std::int64_t classes, std::int64_t width, int depth)
      : head(child("head", nn::Conv2d(width, classes, 1))) {
    down.append(double_conv(channels, width));
    for (int level = 0; level < depth; ++level, width *= 2)
      down.append(double_conv(width, 2 * width));
    for (int level = 0; level < depth; ++level, width /= 2) {
      up.append(nn::ConvTranspose2d(width, width / 2, 2, {.stride = 2}));
      merge.append(double_conv(width, width / 2));
    }
  }

  Tensor forward(Tensor x) const override {
    std::vector<Tensor> skips;
    for (std::size_t level = 0; level < up.size(); ++level) {
      skips.push_back(down[level](std::move(x)));
      x = max_pool2d(skips.back(), 2);
    }
    x = down[-1](std::move(x));
    for (std::size_t level = 0; level < up.size(); ++level) {
      x = cat({skips.back(), up[level](x)}, 1);
      skips.pop_back();
      x = merge[level](std::move(x));
    }
    return head(x);
  }
};

}  // namespace unet
