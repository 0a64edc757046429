#include "ops/graph/graph.hpp"

#include <algorithm>
#include <ranges>

#include "autograd/numerics.hpp"

namespace spool::detail {
namespace {

/// One run of a graph.
class Replay {
 public:
  Replay(const Graph& graph, Tensors inputs, std::optional<Chunk> samples)
      : graph_(graph), samples_(samples), values_(std::move(inputs)) {
    values_.resize(graph.nodes.size());
  }

  Tensors run() {
    for (NodeId at = 0; const Node& node : graph_.nodes) {
      if (node.constant.defined()) values_[at] = node.constant;
      if (node.primitive || node.parameter.defined()) visit(node, at);
      if (node.is_differentiated) record_derivative(values_[at]);
      if (!node.is_used) values_[at] = Tensor();
      ++at;
    }
    Tensors outputs;
    outputs.reserve(graph_.outputs.size());
    for (const NodeId at : graph_.outputs) {
      Tensor t = at != no_node ? values_[at] : Tensor();
      if (t.defined()) settle(t);
      if (t.defined() && samples_ && !is_mapped(at))
        t = t.expand(with_inserted(t.shape(), 0, samples_->size));
      outputs.push_back(std::move(t));
    }
    return outputs;
  }

 private:
  [[nodiscard]] bool is_mapped(NodeId at) const { return samples_ && graph_.nodes[at].is_mapped; }

  /// Sets the scopes that the node was traced in, so that it is recorded, timed and refused as the
  /// function's own op would be.
  void visit(const Node& node, NodeId at) {
    Origin origin = node.origin;
    origin.module = &node.module;
    Call call(origin);
    call.time(origin.op, origin.in_backward);
    std::optional<NoGrad> unrecorded;
    if (node.is_paused) unrecorded.emplace();
    std::optional<NumericsPause> unchecked;
    if (node.is_unchecked) unchecked.emplace();

    if (node.primitive) {
      apply(node, at);
    } else {
      values_[at] = record_read(node.parameter);
      require_as_traced(node, node.parameter.name(), values_[at]);
    }
  }

  void apply(const Node& node, NodeId at) {
    Batch batch(node.op, node.device, samples_.value_or(Chunk()), node.inputs.size());
    for (const NodeInput& input : node.inputs) {
      Arg arg;
      arg.name = input.name;
      if (input.number) arg.number = &*input.number;
      if (input.node == no_node) {
        batch.add(arg, {}, false);
      } else {
        Tensor& value = values_[input.node];
        batch.add(arg, input.is_last_use ? std::move(value) : value, is_mapped(input.node));
      }
    }
    Tensors results = node.primitive->apply(batch, is_mapped(at));
    results.resize(std::min(results.size(), node.outputs));
    for (const bool is_batched = is_mapped(at); Tensor & result : results) {
      values_[at] =
          is_batched ? result.reshape(batch.batched(graph_.nodes[at].shape)) : std::move(result);
      ++at;
    }
  }

  const Graph& graph_;
  std::optional<Chunk> samples_;
  Tensors values_;
};

/// Whether each node leads to an output or a check, or moves the generator on. It marks uses on the
/// way.
std::vector<bool> find_live(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  std::vector<bool> is_live(nodes.size());
  for (const NodeId output : graph.outputs) {
    if (output != no_node) nodes[output].is_used = true;
  }
  for (std::size_t at = nodes.size(); at-- > 0;) {
    Node& node = nodes[at];
    const bool is_root = node.is_differentiated || node.outputs == 0 ||
                         (node.primitive && node.primitive->is_random()) || at < graph.input_count;
    if (!is_live[at] && !node.is_used && !is_root) continue;
    // The outputs of one primitive stay together.
    const std::size_t first = node.first != no_node ? node.first : at;
    for (std::size_t k = 0; k < std::max<std::size_t>(nodes[first].outputs, 1); ++k)
      is_live[first + k] = true;
    for (NodeInput& input : std::views::reverse(node.inputs)) {
      if (input.node != no_node)
        input.is_last_use = !std::exchange(nodes[input.node].is_used, true);
    }
  }
  return is_live;
}

}  // namespace

void Graph::prune() {
  const std::vector<bool> is_live = find_live(*this);
  std::vector<NodeId> places(nodes.size(), no_node);
  const auto renumber = [&](NodeId& at) { at = at != no_node ? places[at] : at; };
  NodeId count = 0;
  for (NodeId at = 0; at < std::ssize(nodes); ++at) {
    if (!is_live[at]) continue;
    for (NodeInput& input : nodes[at].inputs) renumber(input.node);
    renumber(nodes[at].first);
    if (count != at) nodes[count] = std::move(nodes[at]);
    places[at] = count++;
  }
  nodes.resize(count);
  std::ranges::for_each(outputs, renumber);
}

Tensors Graph::run(const Tensors& inputs, std::optional<Chunk> samples) const {
  const AutocastScope uncast;  // Its conversions are nodes already.
  return Replay(*this, inputs, samples).run();
}

void require_as_traced(const Node& node, const std::string& name, const Tensor& t) {
  if (!t.defined()) fail<ValueError>(fmt::format("{} is undefined", name));
  if (t.shape() == node.shape && t.dtype() == node.dtype && t.device() == node.device) return;
  const std::string message = fmt::format("{} is {} on {}, but was traced as {} on {}", name,
                                          describe(t.dtype(), t.shape()), t.device(),
                                          describe(node.dtype, node.shape), node.device);
  const Details details = {.fix = "a graph is for one shape, dtype and device; trace another"};
  if (t.device() != node.device) fail<DeviceError>(message, details);
  if (t.dtype() != node.dtype) fail<DTypeError>(message, details);
  fail<ShapeError>(message, details);
}

}  // namespace spool::detail
