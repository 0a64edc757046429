#pragma once

// A decoder-only transformer. Training gives it whole sequences. Sampling gives it one new token at
// a time, and a cache supplies the keys and values of the earlier ones.

#include <cstdint>
#include <spool/spool.hpp>
#include <vector>

namespace gpt {

using namespace spool;

struct Sizes {
  std::int64_t alphabet = 0;
  std::int64_t context = 64;
  std::int64_t width = 128;
  std::int64_t layers = 3;
  std::int64_t heads = 4;
};

/// One layer's keys or values so far, in a buffer [N, heads, context, features] that is made once.
class Past {
 public:
  /// Stores `fresh` from position `start`, and returns all up to its end.
  Tensor extend(const Tensor& fresh, std::int64_t start, std::int64_t context) {
    if (!buffer_.defined())
      buffer_ = zeros({fresh.size(0), fresh.size(1), context, fresh.size(3)},
                      {fresh.dtype(), fresh.device()});
    const std::int64_t end = start + fresh.size(2);
    buffer_ = slice_scatter(std::move(buffer_), fresh, 2, start, end);  // In place.
    return buffer_.slice(2, 0, end);
  }

 private:
  Tensor buffer_;
};

struct Cache {
  explicit Cache(const Sizes& sizes) : keys(sizes.layers), values(sizes.layers) {}
  std::vector<Past> keys;
  std::vector<Past> values;
  std::int64_t length = 0;
};

struct Block : nn::LayerOf<Tensor(Tensor, Cache*)> {
  Block(const Sizes& sizes, std::int64_t number) : sizes(sizes), number(number) {}

  Sizes sizes;
  std::int64_t number;
  std::int64_t width = sizes.width;
  nn::LayerNorm& norm = child("norm", nn::LayerNorm(width));
  nn::Linear& qkv = child("qkv", nn::Linear(width, 3 * width));
  nn::Linear& mix = child("mix", nn::Linear(width, width));
  nn::Sequential& mlp =
      child("mlp", nn::Sequential(nn::LayerNorm(width), nn::Linear(width, 4 * width), nn::GELU(),
                                  nn::Linear(4 * width, width)));

  /// `x` is [N, positions, width].
  Tensor forward(Tensor x, Cache* cache) const override {
    const Shape apart = {x.size(0), x.size(1), 3, sizes.heads, width / sizes.heads};
    Tensors parts = unbind(qkv(norm(x)).reshape(apart).permute({2, 0, 3, 1, 4}));
    if (cache != nullptr) {
      parts[1] = cache->keys[number].extend(parts[1], cache->length, sizes.context);
      parts[2] = cache->values[number].extend(parts[2], cache->length, sizes.context);
    }
    // With fewer queries than keys, the queries are the last positions.
    const Tensor heads =
        scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
    x += mix(heads.transpose(1, 2).flatten(2));
    return x + mlp(x);
  }
};

/// From tokens [N, positions] to the logits of the token after each. With a cache, they follow the
/// tokens that it has seen.
struct Model : nn::LayerOf<Tensor(const Tensor&, Cache*)> {
  explicit Model(const Sizes& sizes) : sizes(sizes) {
    for (std::int64_t i = 0; i < sizes.layers; ++i) blocks.append(Block(sizes, i));
    nn::init::normal_(token.weight, {.std = 0.05});
    nn::init::normal_(position.weight, {.std = 0.05});
  }

  Sizes sizes;
  nn::Embedding& token = child("token", nn::Embedding(sizes.alphabet, sizes.width));
  nn::Embedding& position = child("position", nn::Embedding(sizes.context, sizes.width));
  nn::ModuleList& blocks = child("blocks", nn::ModuleList());
  nn::LayerNorm& norm = child("norm", nn::LayerNorm(sizes.width));
  nn::Linear& head = child("head", nn::Linear(token.weight));  // Tied.

  Tensor forward(const Tensor& tokens, Cache* cache) const override {
    const std::int64_t start = cache != nullptr ? cache->length : 0;
    Tensor x = token(tokens) +
               position(arange(start, start + tokens.size(1), {.device = tokens.device()}));
    for (std::size_t i = 0; i < blocks.size(); ++i) x = blocks.at<Block>(i)(std::move(x), cache);
    if (cache != nullptr) cache->length += tokens.size(1);
    return head(norm(x));
  }
};

}  // namespace gpt
