#include "model/volume_network.hpp"

#include <spool/spool.hpp>

namespace spool::segment {
namespace {

/// In prediction, the floats of one activation.
constexpr std::int64_t most_floats = std::int64_t{1} << 23;
constexpr std::int64_t encoder_convolutions = 2;

nn::Sequential volume_convolutions(std::int64_t in, std::int64_t out, std::int64_t count,
                                   const Shape& kernel, double momentum) {
  const Dims padding = {kernel[0] / 2, kernel[1] / 2, kernel[2] / 2};
  nn::Sequential layers;
  for (std::int64_t i = 0; i < count; ++i, in = out) {
    layers.append(nn::Conv3d(in, out, kernel, {.padding = padding, .bias = false}));
    layers.append(nn::BatchNorm3d(out, {.momentum = momentum}));
    layers.append(nn::ReLU());
  }
  return layers;
}

class VolumeUNet : public Network {
 public:
  VolumeUNet(const Architecture& a, const NetworkOptions& options)
      : Network(a), head_(child("head", nn::Conv3d(a.width, options.classes, 1))) {
    for (std::int64_t level = 0; level <= a.depth; ++level) {
      const std::int64_t width = a.width_at(level);
      down_.append(volume_convolutions(level == 0 ? options.channels : a.width_at(level - 1), width,
                                       encoder_convolutions, a.kernel(level), options.momentum));
      if (level == a.depth) break;
      up_.append(nn::ConvTranspose3d(a.width_at(level + 1), width, pooling(level),
                                     {.stride = pooling(level)}));
      merge_.append(
          volume_convolutions(2 * width, width, a.merges, a.kernel(level), options.momentum));
    }
  }

  Tensor forward(Tensor x) const override {
    Tensors skips;
    for (std::int64_t level = 0; level < architecture.depth; ++level) {
      skips.push_back(down_[level](std::move(x)));
      x = max_pool3d(skips.back(), pooling(level));
    }
    x = down_[-1](std::move(x));
    for (std::int64_t level = architecture.depth; level-- > 0; skips.pop_back())
      x = merged(level, skips.back(), x);
    return head_(std::move(x));
  }

  /// A margin as wide as the network can see would be many times a tile's own voxels, at the finest
  /// level's cost. So this goes a level at a time, each with the margin that it needs, and keeps
  /// only each level's input: a skip is made again when the decoder wants it.
  [[nodiscard]] Tensor part(const Input& input, const Shape& size, const Box& box) const override {
    if (volume_of(with_margin(box, size).size) * architecture.width <= most_floats)
      return Network::part(input, size, box);
    const std::int64_t depth = architecture.depth;
    std::vector<Stage> levels = {{Box::whole(size), box, {}, input}};
    for (std::int64_t l = 0; l < depth; ++l)
      levels.push_back(
          {coarser(levels[l].all, l), coarser(around_merge(levels[l].wanted, levels[l], l), l)});
    for (std::int64_t l = depth; l > 0; --l) {
      const Box encoded = l == depth ? levels[l].wanted : finer(levels[l + 1].needed, l);
      levels[l].needed = encoded.grown(encoder_convolutions).within(levels[l].all);
    }
    const auto encode = [&](std::int64_t l, const Box& part) {
      const Box outer = part.grown(encoder_convolutions).within(levels[l].all);
      return cut(down_[l](levels[l].input(outer)), part, outer);
    };
    const auto most = [&](std::int64_t l) { return most_floats / architecture.width_at(l); };

    for (std::int64_t l = 0; l < depth; ++l) {
      levels[l + 1].input =
          held(levels[l + 1].needed, most(l) / volume_of(architecture.pooling(l)),
               [&](const Box& part) { return max_pool3d(encode(l, finer(part, l)), pooling(l)); });
    }
    Input below = held(levels[depth].wanted, most(depth),
                       [&](const Box& part) { return encode(depth, part); });
    for (std::int64_t l = depth; l-- > 0;) {
      levels.pop_back();
      below = held(levels[l].wanted, most(l), [&](const Box& part) {
        const Box outer = around_merge(part, levels[l], l);
        const Tensor features = merged(l, encode(l, outer), below(coarser(outer, l)));
        return cut(l == 0 ? head_(features) : features, part, outer);
      });
    }
    return below(box);
  }

  /// Each level reaches by its convolutions and its pooling, in its own voxels.
  [[nodiscard]] std::int64_t reach() const override {
    Shape reaches = filled(3, 0);
    Shape voxel = filled(3, 1);
    for (std::int64_t level = 0; level <= architecture.depth; ++level) {
      const std::int64_t own =
          encoder_convolutions + (level < architecture.depth ? 1 + architecture.merges : 0);
      for (std::size_t a = 0; a < 3; ++a) {
        reaches[a] += own * voxel[a];
        voxel[a] *= architecture.pooling(level)[a];
      }
    }
    return std::ranges::max(reaches);
  }
  [[nodiscard]] std::string first_weight() const override { return "down.0.0.weight"; }

 private:
  /// Boxes of one level's voxels.
  struct Stage {
    Box all;
    Box wanted;        ///< Of the decoder's output.
    Box needed = {};   ///< Of the encoder's input.
    Input input = {};  ///< That of the encoder, anywhere within `needed`.
  };

  /// Computes all of `box` now, and gives out parts of it later.
  static Input held(const Box& box, std::int64_t most, const Input& make) {
    const auto make_tidily = [&](const Box& part) {
      // Parts come in so many sizes that most freed buffers are not used again.
      if (cpu::memory_stats().cached_bytes > 16 * most_floats * sizeof(float)) cpu::empty_cache();
      return make(part);
    };
    return [box, all = in_parts(box, most, 2, make_tidily)](const Box& part) {
      return cut(all, part, box);
    };
  }

  [[nodiscard]] Shape pooling(std::int64_t level) const { return architecture.pooling(level); }
  [[nodiscard]] Box coarser(Box box, std::int64_t level) const {
    for (Shape* part : {&box.start, &box.size})
      std::ranges::transform(*part, pooling(level), part->begin(), std::divides());
    return box;
  }
  [[nodiscard]] Box finer(Box box, std::int64_t level) const {
    for (Shape* part : {&box.start, &box.size})
      std::ranges::transform(*part, pooling(level), part->begin(), std::multiplies());
    return box;
  }
  [[nodiscard]] Box around_merge(const Box& box, const Stage& own, std::int64_t level) const {
    return box.grown(architecture.merges).aligned(architecture.pooling(level)).within(own.all);
  }
  [[nodiscard]] Tensor merged(std::int64_t level, const Tensor& skip, const Tensor& below) const {
    return merge_[level](cat({skip, up_[level](below)}, 1));
  }

  nn::ModuleList& down_ = child("down", nn::ModuleList());
  nn::ModuleList& up_ = child("up", nn::ModuleList());
  nn::ModuleList& merge_ = child("merge", nn::ModuleList());
  nn::Layer& head_;
};

}  // namespace

std::unique_ptr<Network> make_volume_network(const Architecture& architecture,
                                             const NetworkOptions& options) {
  return std::make_unique<VolumeUNet>(architecture, options);
}

}  // namespace spool::segment
