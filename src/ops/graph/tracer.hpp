#pragma once

// A function is traced by calling it on an example. Its ops run as usual, so every check is made at
// the user's own line, and each primitive that they apply adds a node to the graph. The tapes
// around the function are paused: they record the graph's runs instead.

#include <unordered_map>

#include "autograd/mode.hpp"
#include "ops/graph/graph.hpp"

namespace spool::detail {

/// Zeros that take no memory, for a tensor whose values are not computed.
Tensor stand_in(const Shape& shape, DType dtype, Device device);

class Tracer final : public Tracing {
 public:
  explicit Tracer(Purpose purpose);

  /// `example` as the graph's next input. All come before the function is called.
  Tensor input(const Tensor& example);
  void apply(const Op& op, std::shared_ptr<const Primitive> primitive, std::span<Tensor> outputs);
  void keep_whole(const char* name, std::span<const Arg> args, std::span<Tensor> outputs,
                  Attributes attributes);
  /// The graph of a function that has returned `outputs`. Throws if it met an obstacle.
  Graph finish(const Tensors& outputs);

  Tensor read(const Parameter& parameter, const Tensor& value) override;
  Tensor adopt(const Tensor& t) override;
  void note_derivative(const Tensor& output) override;
  [[nodiscard]] std::optional<Location> made_by(const Tensor& t,
                                                std::string_view op) const override;

 private:
  Node& append(const char* op, const Tensor& value);
  /// Another view of `t`, as the value of a node. It is never borrowed, so a tape keeps it as it
  /// is.
  Tensor stamped(const Tensor& t, NodeId node, bool varies) const;
  [[nodiscard]] NodeId last() const { return std::ssize(graph_.nodes) - 1; }
  /// The node of `t`, which becomes a constant if it is from outside the function.
  NodeId node_of(const Tensor& t);
  std::vector<NodeInput> inputs_of(std::span<const Arg> args);
  /// Adds a node for each of `outputs`, and stamps them. It returns the first.
  Node& append_outputs(const char* op, std::vector<NodeInput> inputs, std::span<Tensor> outputs,
                       bool varies, bool is_mapped);

  OwnPause pause_;
  Graph graph_;
  /// The constants by their views, with the tensors that keep those alive.
  std::unordered_multimap<const View*, std::pair<Tensor, NodeId>> captured_;
};

}  // namespace spool::detail
