// Prints and draws a traced graph.

#include "core/dtype.hpp"
#include "inspect/listing.hpp"
#include "ops/graph/graph.hpp"
#include "spool/graph.hpp"

namespace spool {

using namespace detail;

namespace {

/// "mul(%3, 2)", where an omitted argument is `_`; or "parameter head.weight".
std::string call_of(const Node& node) {
  if (node.parameter.defined()) return "parameter " + one_line(node.parameter.name());
  if (node.first != no_node) return fmt::format("also from %{}", node.first);
  if (!node.primitive) return node.op;
  std::string inputs;
  for (const NodeInput& input : node.inputs) {
    inputs += inputs.empty() ? "" : ", ";
    if (input.number) {
      inputs += describe(*input.number);
    } else {
      inputs += input.node == no_node ? "_" : fmt::format("%{}", input.node);
    }
  }
  return fmt::format("{}({})", node.op, inputs);
}

std::vector<Line> lines_of(const Graph& graph) {
  std::vector<Line> lines;
  lines.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    const Origin& origin = node.origin;
    lines.push_back({call_of(node),
                     node.outputs > 0 ? describe(node.dtype, node.shape) : "",
                     to_string(node.device),
                     origin.where.known() ? describe(origin.where) : "",
                     node.module ? one_line(node.module->text) : "",
                     origin.module_type != nullptr ? describe(*origin.module_type) : "",
                     node.primitive ? node.primitive->text() : "",
                     {node.first}});
    for (const NodeInput& input : node.inputs) lines.back().inputs.push_back(input.node);
    if (lines.size() <= graph.input_count || node.parameter.defined())
      lines.back().color = source_color;
  }
  for (const NodeId output : graph.outputs) {
    if (output != no_node) lines[output].color = saving_color;
  }
  return lines;
}

}  // namespace

std::string to_string(const TracedGraph& graph) {
  std::string outputs;
  for (const NodeId output : graph.graph_->outputs) {
    outputs += outputs.empty() ? " " : ", ";
    outputs += output == no_node ? "_" : fmt::format("%{}", output);
  }
  return fmt::format("graph of {} node{}{}\n  returns{}", graph.size(),
                     graph.size() == 1 ? "" : "s", table_of(lines_of(*graph.graph_)), outputs);
}

std::string TracedGraph::to_dot() const { return drawing_of("traced", lines_of(*graph_)); }

}  // namespace spool
