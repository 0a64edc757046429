#include <algorithm>
#include <unordered_set>

#include "core/cell.hpp"
#include "ops/graph/tracer.hpp"
#include "spool/graph.hpp"

namespace spool {

using namespace detail;

namespace {

/// A stated and an ordinary training step are alike to a graph.
TapesSay said_of_mode() {
  const TapesSay said = ask_tapes();
  return said == TapesSay::recording ? TapesSay::training : said;
}

void require_same_mode(const Graph& graph) {
  if (!graph.mode || graph.mode == said_of_mode()) return;
  fail<TapeError>(
      fmt::format("its layers were traced in {} mode, but the open tapes do not say that now",
                  graph.mode == TapesSay::training ? "training" : "evaluation"),
      {.fix = "trace a graph for each mode; to keep this one, state its mode with {.training}, or "
              "pin the model with set_mode before you trace it"});
}

/// The ops of a gradient may pass through a NaN, so only its results are checked.
void require_sound_gradients(const Graph& graph, const Tensors& inputs, const Tensors& outputs) {
  if (!checks_numerics() || std::ranges::any_of(inputs, has_nan)) return;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (has_nan(outputs[i]) && graph.nodes[graph.outputs[i]].origin.in_backward)
      refuse_nan("gradient", outputs[i], {});
  }
}

}  // namespace

void TracedGraph::trace(const ListToList& f, const Tensors& examples, Location where) {
  const Call call("TracedGraph", where);
  for (const Tensor& example : examples) {
    if (!example.defined()) fail<ValueError>("an example is undefined");
    if (is_stamped(example)) Tracing::require_open("an example", example);
  }
  Tracer tracer(Tracing::Purpose::lasting);
  Tensors inputs = examples;
  for (Tensor& input : inputs) input = tracer.input(input);
  Graph graph = tracer.finish(f(inputs));
  if (tracer.follows_mode) graph.mode = said_of_mode();
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

Tensors TracedGraph::operator()(const Tensors& inputs, Location where) const {
  const Call call("TracedGraph", where);
  require_input_count(graph_->input_count, inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    require_as_traced(graph_->nodes[i], fmt::format("inputs[{}]", i), inputs[i]);
  require_same_mode(*graph_);
  Tensors outputs = graph_->run(inputs);
  require_sound_gradients(*graph_, inputs, outputs);
  return outputs;
}

std::size_t TracedGraph::size() const { return graph_->nodes.size(); }

std::vector<Parameter> TracedGraph::parameters() const {
  std::vector<Parameter> found;
  std::unordered_set<const Cell*> seen;
  for (const Node& node : graph_->nodes) {
    if (node.parameter.defined() && seen.insert(&cell_of(node.parameter)).second)
      found.push_back(node.parameter);
  }
  return found;
}

}  // namespace spool
