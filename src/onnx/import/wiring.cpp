#include "onnx/import/wiring.hpp"

#include <algorithm>
#include <queue>
#include <ranges>

#include "onnx/import/exporters.hpp"
#include "onnx/import/support.hpp"
#include "spool/detail/components.hpp"

namespace spool::detail {
namespace {

/// How the nodes of a graph use one value.
struct Uses {
  int count = 0;
  bool as_option = false;
  bool as_statistics = false;
  bool as_filters = false;
  bool as_weight = false;  ///< In a product or a norm.
};

std::vector<Uses> uses_in(const Program& program) {
  std::vector<Uses> uses(program.values.size());
  for (const Instruction& node : program.instructions) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Uses& use = uses[node.inputs[i]];
      ++use.count;
      use.as_option |= i < 10 && has_term(*node.translation, fmt::format("#{}", i));
      use.as_statistics |= node.op == "BatchNormalization" && i >= 3;
      use.as_filters |= node.op.starts_with("Conv") && i == 1;
      use.as_weight |= node.op.starts_with("Conv") || node.op.ends_with("Normalization") ||
                       node.op == "Gemm" || node.op == "MatMul" || node.op == "PRelu";
    }
  }
  return uses;
}

/// Exporters store the numbers of a formula as initialisers too, under names of their own making.
bool is_plain_number(const Initializer& initializer, const Uses& use) {
  // A parameter of one value may have been merged with a number that happens to equal it.
  if (initializer.is_learned == true && use.count == 1) return false;
  return initializer.value.dim() == 0 ||
         (initializer.value.numel() == 1 && is_made_up(initializer.name) && !use.as_weight);
}

/// A mask hides with infinity, or with the largest number that there is.
bool could_be_learned(const Tensor& value) {
  if (!is_floating_point(value.dtype())) return false;
  const double most = value.dtype() == DType::float16 ? 6e4 : 1e9;
  return value.numel() > 0 && amax(abs(value)).item<double>() < most;
}

}  // namespace

const Instruction* put_in_order(Program& program) {
  std::vector<Instruction>& all = program.instructions;
  std::vector<bool> is_made(program.values.size());
  for (const Instruction& node : all) {
    for (const ValueId id : node.outputs) is_made[id] = id != 0;
  }
  std::vector<std::vector<std::size_t>> readers(program.values.size());
  std::vector<std::size_t> awaited(all.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t at = 0; at < all.size(); ++at) {
    for (const ValueId id : all[at].inputs) {
      if (!is_made[id]) continue;
      readers[id].push_back(at);
      ++awaited[at];
    }
    if (awaited[at] == 0) ready.push(at);
  }
  std::vector<Instruction> ordered;
  while (!ready.empty()) {
    ordered.push_back(std::move(all[ready.top()]));
    ready.pop();
    for (const ValueId id : ordered.back().outputs) {
      for (const std::size_t reader : readers[id]) {
        if (--awaited[reader] == 0) ready.push(reader);
      }
    }
  }
  for (std::size_t at = 0; at < all.size(); ++at) {
    if (awaited[at] > 0) return &all[at];
  }
  all = std::move(ordered);
  return nullptr;
}

void place_initializers(Program& program, std::vector<Initializer>& initializers,
                        std::vector<Weight>& weights) {
  constexpr std::int64_t most_on_host = 1024;
  const std::vector<Uses> uses = uses_in(program);
  std::vector<bool> is_learnable;
  for (Initializer& each : initializers) {
    const Uses& use = uses[each.id];
    if (each.original) {
      each.value = initializers[*each.original].value;
    } else if (use.as_filters) {
      each.value = as_filters(each.value);
    }
    is_learnable.push_back(each.original ? is_learnable[*each.original]
                                         : could_be_learned(each.value));

    if (each.id == 0) continue;
    const bool is_marked = each.mark == parameter_mark || each.mark == buffer_mark;
    const bool is_guessed = !is_marked && each.mark != constant_mark && !use.as_option &&
                            is_learnable.back() && !is_plain_number(each, use);
    const bool is_trained =
        is_guessed ? !use.as_statistics && each.is_learned.value_or(true)
                   : each.mark == parameter_mark && is_floating_point(each.value.dtype());
    Source& source = program.values[each.id];
    if (is_marked || is_guessed || (each.value.numel() > most_on_host && !use.as_option)) {
      weights.push_back({each.name, each.value, is_trained, &source});
    } else {
      source = {.constant = each.value, .is_known = true};
    }
  }
}

void plan_run(Program& program) {
  std::vector<bool> is_read_later(program.values.size());
  for (const ValueId id : program.outputs) is_read_later[id] = true;
  std::vector<Instruction> needed;
  for (Instruction& node : program.instructions | std::views::reverse) {
    for (ValueId& id : node.outputs) id = is_read_later[id] ? id : 0;
    if (std::ranges::count(node.outputs, 0) == std::ssize(node.outputs)) continue;
    node.is_last_use.resize(node.inputs.size());
    for (std::size_t i = node.inputs.size(); i-- > 0;) {
      node.is_last_use[i] = !is_read_later[node.inputs[i]];
      is_read_later[node.inputs[i]] = true;
    }
    needed.push_back(std::move(node));
  }
  std::ranges::reverse(needed);
  program.instructions = std::move(needed);

  const auto is_known = [&](ValueId id) { return id == 0 || program.values[id].is_known; };
  for (const Instruction& node : program.instructions) {
    const bool is_opaque = node.op == "If" || node.op.starts_with("Random");
    const bool gives_known = node.op == "Shape" || node.op == "Size" ||
                             (!is_opaque && std::ranges::all_of(node.inputs, is_known));
    for (const ValueId id : node.outputs) program.values[id].is_known = gives_known;
  }
}

}  // namespace spool::detail
