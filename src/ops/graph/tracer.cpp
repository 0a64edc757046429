#include "ops/graph/tracer.hpp"

#include <algorithm>
#include <bit>

#include "autograd/numerics.hpp"
#include "autograd/this_thread.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

using Words = std::array<std::uint64_t, 2>;

/// Whether it is the same in every run, and no tape would follow it or refuse it.
bool is_plain(const Arg& arg) {
  if (arg.tensor == nullptr) return true;
  const Identity identity = identity_of(*arg.tensor);
  return !is_stamped(*arg.tensor) && identity.run == 0 && !identity.from_parameters &&
         !identity.from_tape && !identity.from_scaled;
}

}  // namespace

Tracer::Tracer(bool is_lasting) : Tracing(is_lasting), is_lasting_(is_lasting) {
  // A number is skipped, so that a `NoGrad` inside the function differs from our own pause.
  first_tape = this_thread().tapes_opened++;
  constexpr std::size_t usual_count = 64;
  graph_.nodes.reserve(usual_count);
}

Node& Tracer::append(const char* op, const Tensor& value) {
  Node& node = graph_.nodes.emplace_back();
  node.op = op;
  node.origin = Call::innermost();
  if (node.origin.module != nullptr) node.module = *std::exchange(node.origin.module, nullptr);
  node.is_paused = this_thread().pause.below != first_tape;
  node.is_unchecked = NumericsPause::is_on();
  if (!value.defined()) return node;
  node.shape = value.shape();
  node.dtype = value.dtype();
  node.device = value.device();
  return node;
}

Tensor Tracer::stamped(const Tensor& t, NodeId node, bool varies) const {
  const TracingPause pause;
  Tensor out = is_borrowed(t) ? copy_of(t) : view_of(t, t.shape(), t.strides());
  Stamp& stamp = TensorAccess::view(out)->stamp;
  stamp.tracer = id;
  stamp.node = node;
  stamp.varies = varies;
  return out;
}

NodeId Tracer::node_of(const Tensor& t) {
  if (stamp_of(t).tracer == id) return stamp_of(t).node;
  if (is_stamped(t)) require_open("a tensor", t);
  const TracingPause pause;
  const View* const view = &*TensorAccess::view(t);
  const auto [begin, end] = captured_.equal_range(view);
  for (auto known = begin; known != end; ++known) {
    const auto& [tensor, at] = known->second;
    if (std::bit_cast<Words>(identity_of(tensor)) != std::bit_cast<Words>(identity_of(t))) continue;
    // The user may have refilled it since.
    if (!is_borrowed(t) || all(t.detach() == graph_.nodes[at].constant.detach()).item<bool>())
      return at;
    captured_.erase(known);
    break;
  }
  append("constant", t).constant = kept(t);
  captured_.emplace(view, std::pair(t, last()));
  return last();
}

Tensor Tracer::input(const Tensor& example) {
  append("input", example).is_mapped = true;
  ++graph_.input_count;
  return stamped(example, last(), true);
}

Tensor Tracer::read(const Parameter& parameter, const Tensor& value) {
  append("parameter", value).parameter = parameter;
  return stamped(value, last(), parameters_vary || stamp_of(value).varies);
}

Tensor Tracer::adopt(const Tensor& t) {
  if (stamp_of(t).tracer == id) return t;
  const NodeId at = node_of(t);
  Tensor out = stamped(graph_.nodes[at].constant, at, stamp_of(t).varies);
  TensorAccess::set_identity(out, identity_of(t));
  return out;
}

void Tracer::note_derivative(const Tensor& output) {
  if (stamp_of(output).tracer == id) graph_.nodes[node_of(output)].is_differentiated = true;
}

std::optional<Location> Tracer::made_by(const Tensor& t, std::string_view op) const {
  for (NodeId at = stamp_of(t).tracer == id ? NodeId{stamp_of(t).node} : no_node; at != no_node;) {
    const Node& node = graph_.nodes[at];
    if (node.op == op && !node.is_paused) return node.origin.where;
    at = keeps_values(node.op) ? node.inputs.front().node : no_node;
  }
  return std::nullopt;
}

void Tracer::apply(const Op& op, std::shared_ptr<const Primitive> primitive,
                   std::span<Tensor> outputs) {
  // The check must see every sample, and name the first op that made a NaN in any.
  if (!is_lasting_ && checks_numerics()) give_up("checks numerics");
  const TracingPause pause;
  // Nothing is fused, since a kernel that ran outside the pause would seem to read values.
  const auto run = [&] {
    op.settle();
    primitive->run(op, outputs);
    for (const Tensor& output : outputs) {
      if (output.defined()) settle(output);
    }
  };
  bool is_mapped = primitive->is_random();
  if (!is_mapped && std::ranges::all_of(op.args(), is_plain)) {
    run();
    return;
  }

  bool varies = is_mapped;
  std::vector<NodeInput> inputs;
  inputs.reserve(op.args().size());
  for (const Arg& arg : op.args()) {
    NodeInput& input = inputs.emplace_back(NodeInput{arg.name});
    if (arg.number != nullptr) input.number = *arg.number;
    if (arg.tensor == nullptr) continue;
    input.node = node_of(*arg.tensor);
    is_mapped = is_mapped || graph_.nodes[input.node].is_mapped;
    varies = varies || stamp_of(*arg.tensor).varies;
  }
  run();
  while (!outputs.empty() && !outputs.back().defined()) outputs = outputs.first(outputs.size() - 1);

  const NodeId first = std::ssize(graph_.nodes);
  if (outputs.empty()) append(op.name(), {}).device = op.device();
  for (Tensor& output : outputs) {
    append(op.name(), output).first = &output != outputs.data() ? first : no_node;
    output = stamped(output, last(), varies);
  }
  Node& node = graph_.nodes[first];
  node.primitive = std::move(primitive);
  node.inputs = std::move(inputs);
  node.outputs = outputs.size();
  for (Node& own : std::span(graph_.nodes).subspan(first)) own.is_mapped = is_mapped;
}

Graph Tracer::finish(const Tensors& outputs) {
  if (obstacle) std::rethrow_exception(obstacle);
  graph_.outputs.reserve(outputs.size());
  for (const Tensor& t : outputs) graph_.outputs.push_back(t.defined() ? node_of(t) : no_node);
  graph_.prune();
  return std::move(graph_);
}

void trace(const Op& op, std::shared_ptr<const Primitive> primitive, std::span<Tensor> outputs) {
  static_cast<Tracer*>(Tracing::active)->apply(op, std::move(primitive), outputs);
}

}  // namespace spool::detail
