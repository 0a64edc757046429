// A pattern is matched backwards from its last node, which is then replaced. The nodes before it
// stay for any other reader that they have, and are otherwise dropped by `plan_run`.

#include <cmath>
#include <numbers>

#include "onnx/import/node.hpp"
#include "spool/ops/normalization.hpp"

namespace spool::detail {
namespace {

class Fuser {
 public:
  explicit Fuser(Program& program)
      : program_(program), makers_(program.values.size()), readers_(program.values.size()) {
    for (const Instruction& node : program.instructions) {
      if (node.outputs[0] != 0) makers_[node.outputs[0]] = &node;
      for (const ValueId id : node.inputs) ++readers_[id];
    }
    for (const ValueId id : program.outputs) ++readers_[id];
  }

  void run() {
    for (Instruction& node : program_.instructions) {
      if (node.inputs.size() != 2) continue;
      const ValueId a = node.inputs[0];
      const ValueId b = node.inputs[1];
      if (node.op == "Div") standardize(node, a, b);
      if (node.op == "Add") static_cast<void>(add_bias(node, a, b) || add_bias(node, b, a));
      if (node.op == "Mul") static_cast<void>(multiply(node, a, b) || multiply(node, b, a));
    }
  }

 private:
  /// The node that makes `id`, if it is an `op`.
  [[nodiscard]] const Instruction* made_by(ValueId id, std::string_view op) const {
    return makers_[id] != nullptr && makers_[id]->op == op ? makers_[id] : nullptr;
  }

  [[nodiscard]] std::optional<double> number(ValueId id) const {
    const Tensor& value = program_.values[id].constant;
    return value.defined() && value.dim() == 0 ? std::optional(value.item<double>()) : std::nullopt;
  }

  /// The other input of an `op` that makes `id` with this number; or 0.
  [[nodiscard]] ValueId beside(ValueId id, std::string_view op, double wanted) const {
    const Instruction* const node = made_by(id, op);
    if (node == nullptr) return 0;
    const auto matches = [&](ValueId other) {
      return std::abs(number(other).value_or(0) - wanted) < 1e-7 * wanted;
    };
    if (matches(node->inputs[1])) return node->inputs[0];
    return (op == "Add" || op == "Mul") && matches(node->inputs[0]) ? node->inputs[1] : 0;
  }

  /// What `id` is the mean of, over the last dim; or 0.
  [[nodiscard]] ValueId averaged(ValueId id) const {
    const Instruction* const node = made_by(id, "ReduceMean");
    if (node == nullptr) return 0;
    const Tensor& axes = program_.values[node->inputs.size() > 1 ? node->inputs[1] : 0].constant;
    const auto listed = [&](const char* name, const Integers& otherwise) {
      return node->attributes.contains(name) ? node->attributes.at(name).integers : otherwise;
    };
    const bool has_one_axis = axes.defined() && axes.numel() == 1 && axes.dtype() == DType::int64;
    const Integers given = has_one_axis ? axes.to_vector<std::int64_t>() : Integers();
    return listed("axes", given) == Integers{-1} && listed("keepdims", {1}) == Integers{1}
               ? node->inputs[0]
               : 0;
  }

  /// `x`, if `id` is 1 + erf(x / sqrt(2)); or 0.
  [[nodiscard]] ValueId under_erf(ValueId id) const {
    const Instruction* const erf = made_by(beside(id, "Add", 1), "Erf");
    return erf == nullptr ? 0
                          : std::max(beside(erf->inputs[0], "Div", std::numbers::sqrt2),
                                     beside(erf->inputs[0], "Mul", 1 / std::numbers::sqrt2));
  }

  static bool replace(Instruction& node, const char* op, std::vector<ValueId> inputs) {
    static const Operators fused = fused_operators();
    node.op = op;
    node.translation = &fused.at(op);
    node.inputs = std::move(inputs);
    return true;
  }

  /// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + eps).
  void standardize(Instruction& node, ValueId centred, ValueId deviation) const {
    const Instruction* const difference = made_by(centred, "Sub");
    const Instruction* const root = made_by(deviation, "Sqrt");
    const Instruction* const sum = root != nullptr ? made_by(root->inputs[0], "Add") : nullptr;
    if (difference == nullptr || sum == nullptr) return;
    const ValueId x = difference->inputs[0];
    if (averaged(difference->inputs[1]) == x && number(sum->inputs[1]).value_or(0) > 0 &&
        beside(averaged(sum->inputs[0]), "Pow", 2) == centred)
      replace(node, "Standardize", {x, sum->inputs[1]});
  }

  bool multiply(Instruction& node, ValueId a, ValueId b) const {
    if (const Instruction* const gate = made_by(b, "Sigmoid");
        gate != nullptr && gate->inputs[0] == a)
      return replace(node, "Silu", {a});
    // The half of a GELU may go with either factor, or come last.
    if (under_erf(beside(b, "Mul", 0.5)) == a) return replace(node, "ExactGelu", {a});
    if (const ValueId x = under_erf(b); x != 0 && beside(a, "Mul", 0.5) == x)
      return replace(node, "ExactGelu", {x});
    const Instruction* const product = made_by(a, "Mul");
    if (product == nullptr || number(b) != 0.5) return false;
    for (const std::size_t i : {0, 1}) {
      if (under_erf(product->inputs[i]) == product->inputs[1 - i])
        return replace(node, "ExactGelu", {product->inputs[1 - i]});
    }
    return false;
  }

  bool add_bias(Instruction& node, ValueId sum, ValueId bias) const {
    if (readers_[sum] != 1 || makers_[bias] != nullptr) return false;
    if (const Instruction* const product = made_by(sum, "MatMul"))
      return replace(node, "MatMulAdd", {product->inputs[0], product->inputs[1], bias});
    const Instruction* const scaled = made_by(sum, "Mul");
    for (std::size_t i = 0; scaled != nullptr && i < 2; ++i) {
      if (const Instruction* const norm = made_by(scaled->inputs[i], "Standardize"))
        return replace(node, "Rescale",
                       {norm->inputs[0], norm->inputs[1], scaled->inputs[1 - i], bias});
    }
    return false;
  }

  Program& program_;
  std::vector<const Instruction*> makers_;
  std::vector<std::size_t> readers_;
};

bool is_one_for_each(const Tensor& t, std::int64_t count) {
  return t.dim() == 1 && t.numel() == count;
}

Tensor product_with_bias(OnnxNode& n) {
  if (n[1].dim() == 2 && is_one_for_each(n[2], n[1].size(1)) && is_floating_point(n[1].dtype()))
    return linear(n[0], n[1].transpose(0, 1), n[2]);
  const Tensor product = batched_product(n[0], n[1]);
  return lifted(product, n[2]) + lifted(n[2], product);
}

Tensor rescaled(OnnxNode& n) {
  const std::int64_t size = n[0].size(-1);
  const LayerNormOptions options = {n.number(1).to<double>()};
  if (!n.has(2) || (is_one_for_each(n[2], size) && is_one_for_each(n[3], size)))
    return layer_norm(n[0], {size}, n[2], n[3], options);
  const Tensor y = lifted(layer_norm(n[0], {size}, {}, {}, options), n[2]);
  const Tensor scaled = lifted(y * lifted(n[2], y), n[3]);
  return scaled + lifted(n[3], scaled);
}

}  // namespace

void fuse(Program& program) { Fuser(program).run(); }

Operators fused_operators() {
  return {
      SPOOL_ONNX_OP("Silu", 1, "", silu(n.take(0))),
      SPOOL_ONNX_OP("ExactGelu", 1, "", gelu(n.take(0))),
      SPOOL_ONNX_OP("MatMulAdd", 3, "", product_with_bias(n)),
      SPOOL_ONNX_OP("Standardize", 2, "", rescaled(n)),
      SPOOL_ONNX_OP("Rescale", 4, "", rescaled(n)),
  };
}

}  // namespace spool::detail
