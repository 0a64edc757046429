#pragma once

// DistilGPT2, under the names of its published weights.

#include <spool/spool.hpp>

namespace pretrained {

using namespace spool;

constexpr std::int64_t gpt_width = 768;
constexpr std::int64_t gpt_heads = 12;
constexpr int gpt_layers = 6;

/// A linear layer whose weight is [in, out], as GPT-2 stores it.
struct Projection : nn::Layer {
  Projection(std::int64_t in, std::int64_t out)
      : weight(parameter("weight", zeros({in, out}))), bias(parameter("bias", zeros({out}))) {}
  Parameter weight;
  Parameter bias;
  Tensor forward(Tensor x) const override { return linear(x, weight.transpose(0, 1), bias); }
};

struct SelfAttention : nn::Layer {
  Projection& c_attn = child("c_attn", Projection(gpt_width, 3 * gpt_width));
  Projection& c_proj = child("c_proj", Projection(gpt_width, gpt_width));

  Tensor forward(Tensor x) const override {
    const Tensors qkv = unbind(
        c_attn(x).reshape({x.size(0), x.size(1), 3, gpt_heads, -1}).permute({2, 0, 3, 1, 4}));
    return c_proj(scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.is_causal = true})
                      .transpose(1, 2)
                      .flatten(2));
  }
};

struct FeedForward : nn::Layer {
  Projection& c_fc = child("c_fc", Projection(gpt_width, 4 * gpt_width));
  Projection& c_proj = child("c_proj", Projection(4 * gpt_width, gpt_width));
  Tensor forward(Tensor x) const override {
    return c_proj(gelu(c_fc(x), {GeluApproximation::tanh}));
  }
};

struct DecoderBlock : nn::Layer {
  nn::LayerNorm& ln_1 = child("ln_1", nn::LayerNorm(gpt_width));
  SelfAttention& attn = child("attn", SelfAttention());
  nn::LayerNorm& ln_2 = child("ln_2", nn::LayerNorm(gpt_width));
  FeedForward& mlp = child("mlp", FeedForward());

  Tensor forward(Tensor x) const override {
    x += attn(ln_1(x));
    return x + mlp(ln_2(x));
  }
};

struct Decoder : nn::Layer {
  Decoder() {
    for (int i = 0; i < gpt_layers; ++i) h.append(DecoderBlock());
  }

  nn::Embedding& wte = child("wte", nn::Embedding(50257, gpt_width));
  nn::Embedding& wpe = child("wpe", nn::Embedding(1024, gpt_width));
  nn::Sequential& h = child("h", nn::Sequential());
  nn::LayerNorm& ln_f = child("ln_f", nn::LayerNorm(gpt_width));

  Tensor forward(Tensor tokens) const override {
    return ln_f(h(wte(tokens) + wpe(arange(tokens.size(1), {.device = tokens.device()}))));
  }
};

struct DistilGpt2 : nn::Layer {
  Decoder& transformer = child("transformer", Decoder());
  nn::Linear& lm_head = child("lm_head", nn::Linear(transformer.wte.weight));
  Tensor forward(Tensor tokens) const override { return lm_head(transformer(tokens)); }
};

}  // namespace pretrained
