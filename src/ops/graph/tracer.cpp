#include "ops/graph/tracer.hpp"

#include <algorithm>
#include <bit>

#include "autograd/numerics.hpp"
#include "autograd/this_thread.hpp"
#include "spool/ops/creation.hpp"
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

bool any_varies(std::span<const Arg> args) {
  return std::ranges::any_of(
      args, [](const Arg& arg) { return arg.tensor != nullptr && stamp_of(*arg.tensor).varies; });
}

/// Gives `outputs` their shapes and dtypes, with no kernel. It returns whether they are small.
bool run_on_stand_ins(const Op& op, const Primitive& primitive, std::span<Tensor> outputs) {
  std::vector<Arg> args(op.args().begin(), op.args().end());
  Tensors shapes(args.size());
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].tensor == nullptr) continue;
    shapes[i] = allocate(op[i].shape(), op[i].dtype(), Device::meta());
    args[i] = Arg(args[i].name, shapes[i]);
  }
  primitive.run(Op(op.name(), Device::meta(), args), outputs);
  bool is_small = true;
  for (Tensor& output : outputs) {
    if (!output.defined()) continue;
    is_small = is_small && output.numel() <= 1 << 20;
    output = stand_in(output.shape(), output.dtype(), op.device());
  }
  return is_small;
}

}  // namespace

Tensor stand_in(const Shape& shape, DType dtype, Device device) {
  const TracingPause pause;
  return zeros({}, {dtype, device}).expand(shape);
}

Tracer::Tracer(Purpose purpose) : Tracing(purpose) {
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
  if (purpose == Purpose::vmap && checks_numerics()) give_up("checks numerics");
  const TracingPause pause;
  // Nothing is fused, since a kernel that ran outside the pause would seem to read values.
  const auto run = [&] {
    op.settle();
    primitive->run(op, outputs);
    for (const Tensor& output : outputs) {
      if (output.defined()) settle(output);
    }
  };
  const bool is_random = primitive->is_random();
  const bool outlines = purpose == Purpose::outline;
  if (!is_random && !outlines && std::ranges::all_of(op.args(), is_plain)) {
    run();
    return;
  }

  bool varies = is_random || any_varies(op.args());
  std::vector<NodeInput> inputs = inputs_of(op.args());
  if (outlines && primitive->name() != "Transfer") {  // That would leave the meta device.
    varies = !run_on_stand_ins(op, *primitive, outputs) || varies;
    if (!varies) run();
  } else {
    run();
  }
  while (!outputs.empty() && !outputs.back().defined()) outputs = outputs.first(outputs.size() - 1);
  Node& node = append_outputs(op.name(), std::move(inputs), outputs, varies, is_random);
  node.primitive = std::move(primitive);
  if (outputs.empty()) node.device = op.device();
}

void Tracer::keep_whole(const char* name, std::span<const Arg> args, std::span<Tensor> outputs,
                        Attributes attributes) {
  const Tensors made(outputs.begin(), outputs.end());
  const bool varies = any_varies(args) || std::ranges::any_of(made, detail::varies);
  append_outputs(name, inputs_of(args), outputs, varies, false).whole = std::move(attributes);
  for (std::size_t i = 0; i < made.size(); ++i)
    TensorAccess::set_identity(outputs[i], identity_of(made[i]));
}

std::vector<NodeInput> Tracer::inputs_of(std::span<const Arg> args) {
  std::vector<NodeInput> inputs;
  inputs.reserve(args.size());
  for (const Arg& arg : args) {
    NodeInput& input = inputs.emplace_back(NodeInput{arg.name});
    if (arg.number != nullptr) input.number = *arg.number;
    if (arg.tensor != nullptr) input.node = node_of(*arg.tensor);
  }
  return inputs;
}

Node& Tracer::append_outputs(const char* op, std::vector<NodeInput> inputs,
                             std::span<Tensor> outputs, bool varies, bool is_mapped) {
  for (const NodeInput& input : inputs)
    is_mapped = is_mapped || (input.node != no_node && graph_.nodes[input.node].is_mapped);
  const NodeId first = std::ssize(graph_.nodes);
  if (outputs.empty()) append(op, {}).is_mapped = is_mapped;
  for (Tensor& output : outputs) {
    Node& node = append(op, output);
    node.first = &output != outputs.data() ? first : no_node;
    node.is_mapped = is_mapped;
    if (purpose == Purpose::outline && !varies) {
      const TracingPause pause;
      node.constant = view_of(output, output.shape(), output.strides());
    }
    output = stamped(output, last(), varies);
  }
  Node& node = graph_.nodes[first];
  node.inputs = std::move(inputs);
  node.outputs = outputs.size();
  return node;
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

void outline_whole(const char* name, std::span<const Arg> args, std::span<Tensor> outputs,
                   Attributes attributes) {
  static_cast<Tracer*>(Tracing::active)->keep_whole(name, args, outputs, std::move(attributes));
}

}  // namespace spool::detail
