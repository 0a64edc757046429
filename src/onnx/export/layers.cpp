// Norms, attention and recurrent layers.

#include <algorithm>
#include <cmath>

#include "onnx/export/site.hpp"

namespace spool::detail {
namespace {

/// Input `i` in the type of `x`, or else `otherwise` in the shape of these dims of `x`.
Wire given_or(const Site& s, std::size_t i, const Wire& x, double otherwise, std::int64_t first,
              std::int64_t end) {
  if (s.has(i)) return s.as(i, x.dtype);
  std::vector<Series> shape;
  for (std::int64_t d = first; d < end; ++d) shape.push_back(s.sizes(0, d));
  return s.b.op("Expand", {s.b.number(otherwise, x.dtype), s.fitted(shape)});
}

Wires with_channel_weights(const Site& s) {
  const Wire x = s.wide(0);
  return {x, given_or(s, 1, x, 1, 1, 2), given_or(s, 2, x, 0, 1, 2)};
}

Wire write_running_norm(const Site& s) {
  Wires inputs = with_channel_weights(s);
  for (const std::size_t i : {3, 4}) inputs.push_back(s.as(i, inputs[0].dtype));
  return s.b.op("BatchNormalization", inputs, {{"epsilon", s.real("eps")}});
}

Wires write_batch_norm(const Site& s) {
  Wires inputs = with_channel_weights(s);
  Integers others = up_to(s.rank());
  std::erase(others, 1);
  const Wire mean = reduced("ReduceMean", inputs[0], others, false);
  const Wire centred = inputs[0] - lying_along(mean, 1, s.rank());
  const Wire variance = reduced("ReduceMean", centred * centred, others, false);
  inputs.insert(inputs.end(), {mean, variance});
  return {s.b.op("BatchNormalization", inputs, {{"epsilon", s.real("eps")}})};
}

Wire write_row_norm(const Site& s, bool is_centred) {
  const Wire x = s.wide(0);
  const std::int64_t axis = s.rank() - s.integer("dims");
  const Wire weight = given_or(s, 1, x, 1, axis, s.rank());
  const Settings settings = {{"axis", axis - s.rank()}, {"epsilon", s.real("eps")}};
  if (is_centred) return s.b.op("LayerNormalization", {x, weight, s.as(2, x.dtype)}, settings);
  s.b.need_opset(23);
  return s.b.op("RMSNormalization", {x, weight}, settings);
}

Wire write_group_norm(const Site& s) {
  s.b.need_opset(21);
  Wires inputs = with_channel_weights(s);
  const Integers added = s.rank() == 2 ? Integers{2} : Integers();
  inputs[0] = with_dims_at(inputs[0], added);
  return without_dims(s.b.op("GroupNormalization", inputs,
                             {{"num_groups", s.integer("groups")}, {"epsilon", s.real("eps")}}),
                      added);
}

/// Whether a query must be kept from later keys. With one query, that hides none.
bool is_causal(const Site& s) { return std::ranges::max(s.varying("causal")[0]) != 0; }

/// What is added to the scores, with all their rows and columns. There may be nothing.
Wire score_offsets(const Site& s, std::size_t input, DType dtype) {
  if (!is_causal(s) && !s.has(input)) return {};
  const Wire queries = size_along(s[0], -2);
  const Wire keys = size_along(s[1], -2);
  const Wire mask = s.has(input) ? s.as(input, dtype) : s.b.number(0, dtype);
  if (!is_causal(s)) return s.b.op("Expand", {mask, joined(s.b, {queries, keys})});
  const Wire last_seen =
      with_dims_at(counting_to(queries), {1}) + combined("Max", keys - queries, 0);
  return pick(is_less(last_seen, counting_to(keys)), -HUGE_VAL, mask);
}

/// A query that may see no key gives zeros.
Wire unless_blind(const Site& s, std::size_t mask, const Wire& offsets, const Wire& x) {
  return s.has(mask) ? pick(is_equal(reduced("ReduceMax", offsets, {-1}, true), -HUGE_VAL), 0, x)
                     : x;
}

Wire write_attention_weights(const Site& s, std::size_t mask) {
  const Wire query = s.wide(0);
  Integers order = up_to(s.rank(1));
  std::swap(order.end()[-1], order.end()[-2]);
  const Wire scores =
      s.b.op("MatMul", {query * s.scalar("scale", query.dtype), permuted(s.wide(1), order)});
  const Wire offsets = score_offsets(s, mask, query.dtype);
  if (!offsets.exists()) return mapped("Softmax", scores);
  return unless_blind(
      s, mask, offsets,
      mapped("Softmax", pick(is_equal(offsets, -HUGE_VAL), offsets, scores + offsets)));
}

Wire write_attention(const Site& s) {
  // ONNX's own op broadcasts only its mask, and takes the root of its scale.
  const Series scale = s.varying("scale")[0];
  bool suits = s.rank() <= 4 && s.node.dtype != DType::float64 && is_steady(scale) && scale[0] > 0;
  for (std::size_t i = 0; i < 3; ++i) {
    suits = suits && s.rank(i) == s.rank();
    for (std::int64_t d = 0; suits && d + 2 < s.rank(); ++d)
      suits = s.sizes(i, d) == s.sizes(Site::output, d);
  }
  if (!suits) return s.b.op("MatMul", {write_attention_weights(s, 3), s.wide(2)});

  s.b.need_opset(23);
  const Integers added = up_to(4 - s.rank());
  Wires inputs;
  for (std::size_t i = 0; i < 3; ++i) inputs.push_back(with_dims_at(s.wide(i), added));
  if (is_causal(s) && !s.has(3) && s.sizes(0, -2) == s.sizes(1, -2))
    return without_dims(s.b.op("Attention", inputs, {{"scale", scale[0]}, {"is_causal", 1}}),
                        added);
  const Wire offsets = score_offsets(s, 3, DType::float32);
  inputs.push_back(s.has(3) ? with_dims_at(offsets, added) : offsets);
  return unless_blind(s, 3, offsets,
                      without_dims(s.b.op("Attention", inputs, {{"scale", scale[0]}}), added));
}

/// `order` gives Spool's place for each of ONNX's gates.
Wires write_recurrence(const Site& s, const char* type, const Integers& order) {
  const auto size = static_cast<std::int64_t>(s.steady(s.sizes(2, 1)));
  Integers rows;
  for (const std::int64_t gate : order) {
    for (std::int64_t row = 0; row < size; ++row) rows.push_back((gate * size) + row);
  }
  const Wire x = s.wide(0);
  const auto reordered = [&](std::size_t i) {
    return with_dims_at(s.b.op("Gather", {s.as(i, x.dtype), s.b.list(rows)}), {0});
  };
  const auto state = [&](std::size_t i) {
    return s.has(i) ? with_dims_at(s.as(i, x.dtype), {0}) : Wire();
  };
  const Wire bias =
      s.has(3) ? s.b.op("Concat", {reordered(3), reordered(4)}, {{"axis", 1}}) : Wire();
  Settings settings = {{"hidden_size", size},
                       {"direction", s.integer("reverse") != 0 ? "reverse" : "forward"}};
  if (!s.has(6)) settings.push_back({"linear_before_reset", 1});
  Wires outputs =
      s.b.op_of_many(type, {x, reordered(1), reordered(2), bias, {}, state(5), state(6)}, settings,
                     std::vector(s.has(6) ? 3 : 2, x.dtype));
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = without_dims(outputs[i], {i == 0 ? 1 : 0});
  return outputs;
}

}  // namespace

Writers layer_writers() {
  // clang-format off
  return {
    SPOOL_ONNX_WRITER("RunningNormalization", write_running_norm(s)),
    {"BatchNormalization", write_batch_norm},
    SPOOL_ONNX_WRITER("layer_norm", write_row_norm(s, true)),
    SPOOL_ONNX_WRITER("rms_norm", write_row_norm(s, false)),
    SPOOL_ONNX_WRITER("group_norm", write_group_norm(s)),
    SPOOL_ONNX_WRITER("instance_norm", s.b.op("InstanceNormalization", with_channel_weights(s), {{"epsilon", s.real("eps")}})),
    SPOOL_ONNX_WRITER("AttentionWeights", s.b.op("Expand", {write_attention_weights(s, 2), s.shape()})),
    SPOOL_ONNX_WRITER("ScaledDotProductAttention", write_attention(s)),
    {"lstm", [](const Site& s) { return write_recurrence(s, "LSTM", {0, 3, 1, 2}); }},
    {"gru", [](const Site& s) { return write_recurrence(s, "GRU", {1, 0, 2}); }},
  };
  // clang-format on
}

}  // namespace spool::detail
