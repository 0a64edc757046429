#include <unordered_set>

#include "core/cell.hpp"
#include "ops/graph/tracer.hpp"
#include "spool/graph.hpp"

namespace spool {

using namespace detail;

void TracedGraph::trace(const ListToList& f, const Tensors& examples, Location where) {
  const Call call("TracedGraph", where);
  for (const Tensor& example : examples) {
    if (!example.defined()) fail<ValueError>("an example is undefined");
    if (is_stamped(example)) Tracing::require_open("an example", example);
  }
  Tracer tracer(true);
  Tensors inputs = examples;
  for (Tensor& input : inputs) input = tracer.input(input);
  graph_ = std::make_shared<const Graph>(tracer.finish(f(inputs)));
}

Tensors TracedGraph::operator()(const Tensors& inputs, Location where) const {
  const Call call("TracedGraph", where);
  require_input_count(graph_->input_count, inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    require_as_traced(graph_->nodes[i], fmt::format("inputs[{}]", i), inputs[i]);
  return graph_->run(inputs);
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
