#pragma once

// The stem and stages of a ResNet (He and others), under the names of timm's weights.

#include <array>
#include <spool/nn/containers.hpp>
#include <spool/nn/convolution.hpp>
#include <spool/nn/normalization.hpp>
#include <string_view>
#include <vector>

namespace spool::segment {

struct ResNetKind {
  std::string_view name;
  std::array<int, 4> blocks;  ///< In each stage.
  bool has_bottlenecks;
};

constexpr std::array<ResNetKind, 3> resnet_kinds = {{{"resnet18", {2, 2, 2, 2}, false},
                                                     {"resnet34", {3, 4, 6, 3}, false},
                                                     {"resnet50", {3, 4, 6, 3}, true}}};

/// Gives the features of the stem, at half the size, and then those of each stage.
class ResNet : public nn::LayerOf<Tensors(Tensor)> {
 public:
  ResNet(std::string_view name, std::int64_t channels, std::int64_t stages, double momentum);

  Tensors forward(Tensor x) const override;

  std::vector<std::int64_t> widths = {64};  ///< Of each feature.
  std::int64_t reach = 3 + 2;               ///< In pixels. The stem and its pooling come first.

 private:
  nn::Conv2d& conv1_;
  nn::BatchNorm2d& bn1_;
  std::vector<const nn::Sequential*> stages_;
};

}  // namespace spool::segment
