// ONNX's norms, losses and dropout.

#include "onnx/import/node.hpp"
#include "spool/ops/normalization.hpp"
#include "spool/ops/random.hpp"

namespace spool::detail {
namespace {

constexpr ReduceOptions keeping = {.keepdim = true};

double epsilon(const OnnxNode& n) { return n.real("epsilon", 1e-5); }

Tensors batch_normalized(OnnxNode& n) {
  // Weights may be of a wider type than the input.
  const Tensor x = n[0].to(promote_types(n[0].dtype(), n[1].dtype()));
  if (!n.flag("training_mode")) {
    n.require(!n.wants(1) && !n.wants(2), "outputs: it is not in training mode");
    return one_output(batch_norm(x, n[3], n[4], n[1], n[2], {.eps = epsilon(n)}).to(n[0].dtype()));
  }
  Integers others = up_to(x.shape().size());
  std::erase(others, 1);
  const double share = 1 - n.real("momentum", 0.9);
  return {batch_norm(x, {}, {}, n[1], n[2], {.training = true, .eps = epsilon(n)}).to(n[0].dtype()),
          lerp(n[3], mean(x, others), share), lerp(n[4], var(x, others, {.correction = 0}), share)};
}

Tensors over_last_dims(OnnxNode& n) {
  const Tensor& x = n[0];
  Shape shape;
  Dims dims;
  for (std::int64_t d = n.axis(-1); d < x.dim(); ++d) {
    shape.push_back(x.size(d));
    dims.push_back(d);
  }
  const bool fits = n[1].shape() == shape && (!n.has(2) || n[2].shape() == shape);
  const Tensor weight = fits ? n[1] : Tensor();
  Tensor y = n.instruction.op == "RMSNormalization"
                 ? rms_norm(x, shape, weight, {epsilon(n)})
                 : layer_norm(x, shape, weight, fits ? n[2] : Tensor(), {epsilon(n)});
  if (!fits) y = n.has(2) ? (y * n[1]) + n[2] : y * n[1];
  if (!n.wants(1) && !n.wants(2)) return one_output(std::move(y));
  const Tensor wide = x.to(DType::float32);
  return {y, mean(wide, dims, keeping),
          rsqrt(var(wide, dims, {.correction = 0, .keepdim = true}) + epsilon(n))};
}

Tensor group_normalized(OnnxNode& n) {
  const std::int64_t groups = n.integer("num_groups", 1);
  // Before opset 21 it had a weight for each group.
  const auto each = [&](const Tensor& t) {
    return t.numel() == groups && groups > 0 ? repeat_interleave(t, n[0].size(1) / groups) : t;
  };
  return group_norm(n[0], groups, each(n[1]), each(n[2]), {epsilon(n)});
}

Tensor standardized(OnnxNode& n) {
  const Dims dims = n.list("axes", OnnxNode::no_input, {0, 2, 3});
  return (n[0] - mean(n[0], dims, keeping)) /
         (stddev(n[0], dims, {.correction = 0, .keepdim = true}) + 1e-9);
}

Tensor response_normalized(OnnxNode& n) {
  const std::int64_t size = n.integer("size", 0);
  n.require(size > 0 && size < 1 << 12, "size");
  const std::int64_t channels = n[0].size(1);
  const Tensor squares = pad(square(n[0]).transpose(1, -1), {(size - 1) / 2, size / 2});
  Tensor total = squares.slice(-1, 0, channels);
  for (std::int64_t i = 1; i < size; ++i) total = total + squares.slice(-1, i, i + channels);
  const Tensor level =
      (total * (n.real("alpha", 1e-4) / static_cast<double>(size))) + n.real("bias", 1);
  return n[0] / pow(level, n.real("beta", 0.75)).transpose(1, -1);
}

/// Unlike `nll_loss`, it takes any numbers for logarithms.
Tensor likelihood(OnnxNode& n, const Tensor& logarithms) {
  const Tensor counts = n.attribute("ignore_index") != nullptr
                            ? n[1] != n.integer("ignore_index", 0)
                            : ones_like(n[1], {DType::boolean});
  const Tensor labels = where(counts, n[1], 0);
  Tensor weights = counts.to(logarithms.dtype());
  if (n.has(2)) weights = weights * index_select(n[2], 0, labels.flatten()).reshape(labels.shape());
  Tensor losses =
      where(counts, -gather(logarithms, 1, labels.unsqueeze(1)).squeeze(1), 0) * weights;
  const std::string reduction = n.text("reduction", "mean");
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

Tensors entropy(OnnxNode& n) {
  const Tensor logarithms = log_softmax(n[0], 1);
  return {likelihood(n, logarithms), logarithms};
}

Tensors dropped(OnnxNode& n) {
  const double share = n.has(1) ? n.number(1).to<double>() : 0.5;
  if (!n.has(2) || !n.number(2).to<bool>())
    return {n.peek(0), n.wants(1) ? ones_like(n.peek(0), {DType::boolean}) : Tensor()};
  const Tensor factors = dropout(ones_like(n.peek(0)), {.p = share, .training = true});
  return {n.peek(0) * factors, factors != 0};
}

}  // namespace

Operators layer_operators() {
  constexpr std::string_view loss = "ignore_index reduction=none|sum|mean #2";
  // clang-format off
  return {
    {"BatchNormalization", {5, 3, "epsilon is_test=1 momentum spatial=1 training_mode", batch_normalized}},
    {"LayerNormalization", {2, 3, "axis epsilon stash_type", over_last_dims}},
    {"RMSNormalization", {2, 1, "axis epsilon stash_type", over_last_dims}},
    SPOOL_ONNX_OP("GroupNormalization", 3, "epsilon num_groups stash_type", group_normalized(n)),
    SPOOL_ONNX_OP("InstanceNormalization", 3, "epsilon", group_norm(n[0], n[0].size(1), n[1], n[2], {epsilon(n)})),
    SPOOL_ONNX_OP("MeanVarianceNormalization", 1, "axes", standardized(n)),
    SPOOL_ONNX_OP("LRN", 1, "alpha beta bias size", response_normalized(n)),
    SPOOL_ONNX_OP("NegativeLogLikelihoodLoss", 2, loss, likelihood(n, n[0])),
    {"SoftmaxCrossEntropyLoss", {2, 2, loss, entropy}},
    {"Dropout", {1, 2, "is_test=1 ratio seed #1", dropped}},
  };
  // clang-format on
}

}  // namespace spool::detail
