// ONNX's attention and recurrent layers.

#include <cmath>

#include "onnx/import/node.hpp"
#include "spool/detail/recurrence.hpp"
#include "spool/ops/attention.hpp"

namespace spool::detail {
namespace {

/// `x` as [N, heads, positions, features].
Tensor in_heads(const Tensor& x, std::int64_t heads) {
  return x.dim() == 4 ? x : x.reshape({x.size(0), x.size(1), heads, -1}).transpose(1, 2);
}

/// The mask of an `Attention` node, with its causal rule. It may be undefined.
Tensor attention_mask(OnnxNode& n, std::int64_t queries, std::int64_t keys) {
  Tensor mask = n[3];
  const bool is_added = mask.defined() && mask.dtype() != DType::boolean;
  const Scalar hidden = is_added ? Scalar(-HUGE_VAL) : Scalar(false);
  if (mask.defined() && mask.size(-1) != keys && mask.size(-1) != 1)
    mask = pad(mask, {0, keys - mask.size(-1)}, {.value = hidden});
  if (!n.flag("is_causal")) return mask;
  const Tensor is_past =
      tril(ones({queries, keys}, {DType::boolean, n.device}), n.has(4) ? n[4].size(2) : 0);
  return mask.defined() ? where(lifted(is_past, mask), lifted(mask, is_past), hidden) : is_past;
}

/// The result and, as `qk_matmul_output_mode` numbers them, one of the stages of the scores.
Tensors attended_in_steps(OnnxNode& n, const Tensor& query, const Tensor& key, const Tensor& value,
                          const Tensor& mask, double scale) {
  n.require(key.size(1) > 0, "heads");
  const auto shared = [&](const Tensor& t) {
    return repeat_interleave(t, query.size(1) / key.size(1), 1);
  };
  const Tensor products = matmul(query * scale, shared(key).transpose(2, 3));
  const double cap = n.real("softcap", 0);
  const Tensor capped = cap > 0 ? tanh(products / cap) * cap : products;
  Tensor masked = capped;
  if (mask.defined())
    masked = mask.dtype() == DType::boolean ? where(mask, capped, -HUGE_VAL) : capped + mask;
  const Tensor is_blind = amax(masked, -1, {.keepdim = true}) == -HUGE_VAL;
  const Tensor shares = where(is_blind, 0, softmax(where(is_blind, 0, masked), -1));
  return {matmul(shares, shared(value)),
          Tensors{products, capped, masked, shares}.at(n.integer("qk_matmul_output_mode", 0))};
}

Tensors attention(OnnxNode& n) {
  const Tensor query = in_heads(n[0], n.integer("q_num_heads", 1));
  Tensor key = in_heads(n[1], n.integer("kv_num_heads", 1));
  Tensor value = in_heads(n[2], n.integer("kv_num_heads", 1));
  if (n.has(4)) {
    key = cat({n[4], key}, 2);
    value = cat({n[5], value}, 2);
  }
  const double scale = n.real("scale", 1 / std::sqrt(query.size(-1)));
  // Spool's own rule is causal from the last key back, and it would refuse some added masks.
  const bool is_causal =
      n.flag("is_causal") && !n.has(3) && !n.has(4) && query.size(2) >= key.size(2);
  const bool fuses =
      n.real("softcap", 0) == 0 && !n.wants(3) && (!n.has(3) || n[3].dtype() == DType::boolean);
  const Tensor mask = is_causal && fuses ? Tensor() : attention_mask(n, query.size(2), key.size(2));
  const Tensors out =
      fuses ? Tensors{scaled_dot_product_attention(
                          query, key, value, mask,
                          {.is_causal = is_causal, .scale = scale, .enable_gqa = true}),
                      {}}
            : attended_in_steps(n, query, key, value, mask, scale);
  return {n[0].dim() == 4 ? out[0] : out[0].transpose(1, 2).flatten(2), key, value, out[1]};
}

Tensor rotated(OnnxNode& n) {
  const Tensor x = in_heads(n[0], n.integer("num_heads", 1));
  const std::int64_t given = n.integer("rotary_embedding_dim", 0);
  const std::int64_t size = given > 0 ? given : x.size(-1);
  const auto table = [&](std::size_t i) {
    return (n.has(3) ? embedding(n[3], n[i]) : n[i]).slice(-1, 0, size / 2).unsqueeze(1);
  };
  const bool alternates = n.flag("interleaved");
  const Tensor a = alternates ? x.slice(-1, 0, size, 2) : x.slice(-1, 0, size / 2);
  const Tensor b = alternates ? x.slice(-1, 1, size, 2) : x.slice(-1, size / 2, size);
  const Tensor cosines = table(1);
  const Tensor sines = table(2);
  const Tensors pair = {(cosines * a) - (sines * b), (sines * a) + (cosines * b)};
  const Tensor out = cat({stack(pair, alternates ? -1 : -2).flatten(-2), x.slice(-1, size)}, -1);
  return n[0].dim() == 4 ? out : out.transpose(1, 2).flatten(2);
}

/// Runs `advance(input's part, state)` over time, for the layers that Spool has no op for.
template <class Advance>
Unrolled step_by_step(const Recurrence& layer, const Advance& advance) {
  Tensors steps = unbind(linear(layer.input, layer.weight_ih, layer.bias_ih));
  Tensor state = layer.hidden;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Tensor& step = steps[layer.reverse ? steps.size() - 1 - i : i];
    step = state = advance(step, state);
  }
  return {stack(steps), state, {}};
}

/// A GRU whose reset gate acts on the state, before its product.
Unrolled early_reset_gru(const Recurrence& layer) {
  const std::int64_t size = layer.hidden.size(1);
  const auto product = [&](const Tensor& x, std::int64_t first, std::int64_t end) {
    const Tensor& bias = layer.bias_hh;
    return linear(x, layer.weight_hh.slice(0, first, end),
                  bias.defined() ? bias.slice(0, first, end) : bias);
  };
  return step_by_step(layer, [&](const Tensor& part, const Tensor& state) {
    const Tensor gates = sigmoid(part.slice(1, 0, 2 * size) + product(state, 0, 2 * size));
    const Tensor fresh = tanh(part.slice(1, 2 * size) +
                              product(gates.slice(1, 0, size) * state, 2 * size, 3 * size));
    return lerp(fresh, state, gates.slice(1, size));
  });
}

Unrolled run_direction(const OnnxNode& n, const Recurrence& layer, std::size_t direction) {
  if (n.instruction.op == "LSTM") return run_lstm(layer);
  if (n.instruction.op == "GRU")
    return n.flag("linear_before_reset") ? run_gru(layer) : early_reset_gru(layer);
  const OnnxAttribute* const activations = n.attribute("activations");
  const bool rectifies = activations != nullptr && activations->texts.at(direction) == "Relu";
  return step_by_step(layer, [&](const Tensor& part, const Tensor& state) {
    Tensor total = part + linear(state, layer.weight_hh, layer.bias_hh);
    return rectifies ? relu(std::move(total)) : tanh(std::move(total));
  });
}

/// `run_lstm` and `run_gru` trust their arguments.
void check_recurrence(OnnxNode& n, const Recurrence& layer, std::int64_t gates) {
  const std::int64_t size = layer.weight_hh.size(-1);
  const auto is = [&](const Tensor& t, const Shape& shape) {
    return !t.defined() || (t.shape() == shape && t.dtype() == layer.input.dtype());
  };
  const Shape state = {layer.input.size(1), size};
  if (layer.input.dim() == 3 && layer.input.numel() > 0 && size > 0 &&
      is_floating_point(layer.input.dtype()) &&
      is(layer.weight_ih, {gates * size, layer.input.size(2)}) &&
      is(layer.weight_hh, {gates * size, size}) && is(layer.bias_ih, {gates * size}) &&
      is(layer.bias_hh, {gates * size}) && is(layer.hidden, state) && is(layer.cell, state))
    return;
  const Call call("onnx::Model", Location::unknown());
  fail<ShapeError>(fmt::format("the inputs of {} do not fit one another", n.instruction.op),
                   {{{"X", n[0]}, {"W", n[1]}, {"R", n[2]}}});
}

/// `order` gives ONNX's place for each of Spool's gates.
Tensors recurrent(OnnxNode& n, const Integers& order) {
  const bool batch_first = n.flag("layout");
  const std::string direction = n.text("direction", "forward");
  const Tensor x = batch_first ? n[0].transpose(0, 1) : n[0];
  const auto reordered = [&](const Tensor& t) {
    const Tensors parts = chunk(t, std::ssize(order));
    Tensors gates;
    for (const std::int64_t gate : order) gates.push_back(parts.at(gate));
    return cat(gates);
  };
  std::array<Tensors, 3> outputs;
  for (std::int64_t d = 0; d < (direction == "bidirectional" ? 2 : 1); ++d) {
    const auto state = [&](std::size_t i) {
      return n.has(i) ? n[i].select(batch_first ? 1 : 0, d)
                      : zeros({x.size(1), n[2].size(-1)}, {x.dtype(), n.device});
    };
    const auto bias = [&](std::size_t half) {
      return n.has(3) ? reordered(chunk(n[3].select(0, d), 2).at(half)) : Tensor();
    };
    const Recurrence layer = {x,
                              reordered(n[1].select(0, d)),
                              reordered(n[2].select(0, d)),
                              bias(0),
                              bias(1),
                              state(5),
                              order.size() == 4 ? state(6) : Tensor(),
                              d == 1 || direction == "reverse"};
    check_recurrence(n, layer, std::ssize(order));
    const Unrolled made = run_direction(n, layer, d);
    outputs[0].push_back(made.outputs);
    outputs[1].push_back(made.hidden);
    outputs[2].push_back(made.cell);
  }
  const Tensor all = stack(outputs[0], 1);
  const std::int64_t dim = batch_first ? 1 : 0;
  return {batch_first ? all.permute({2, 0, 1, 3}) : all, stack(outputs[1], dim),
          n.wants(2) ? stack(outputs[2], dim) : Tensor()};
}

}  // namespace

#define SPOOL_ONNX_RECURRENT "direction=forward|reverse|bidirectional hidden_size layout -4 "

Operators sequence_operators() {
  // clang-format off
  return {
    {"Attention", {3, 4, "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision -6", attention}},
    SPOOL_ONNX_OP("RotaryEmbedding", 3, "interleaved num_heads rotary_embedding_dim #1 #2", rotated(n)),
    {"LSTM", {3, 3, SPOOL_ONNX_RECURRENT "input_forget=0 -7", [](OnnxNode& n) { return recurrent(n, {0, 2, 3, 1}); }}},
    {"GRU", {3, 2, SPOOL_ONNX_RECURRENT "linear_before_reset", [](OnnxNode& n) { return recurrent(n, {1, 0, 2}); }}},
    {"RNN", {3, 2, SPOOL_ONNX_RECURRENT "activations=Tanh|Relu", [](OnnxNode& n) { return recurrent(n, {0}); }}},
  };
  // clang-format on
}

}  // namespace spool::detail
