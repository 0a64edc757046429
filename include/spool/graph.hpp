#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "spool/detail/function.hpp"
#include "spool/parameter.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {
struct Graph;
}

/// The primitives that one call of a function applied, which can be printed, drawn and run again.
/// Each run reads the parameters and buffers as they are then, draws new random numbers, and checks
/// labels and indices. All else is as it was in that call: captured tensors, numbers, shapes and
/// the training mode, which the tapes must not contradict. A function that reads values, as `item`
/// does, or that changes a parameter or a buffer, is refused.
class TracedGraph {
 public:
  /// Calls `f` on `examples`: as `Tensors`, or one by one. It returns a `Tensor` or `Tensors`.
  template <class F>
  TracedGraph(const F& f, const Tensors& examples, Location where = Location::current()) {
    trace([&](const Tensors& x) { return detail::as_list(detail::call_with_list(f, x)); }, examples,
          where);
  }
  /// Shares the graph, which never changes.
  TracedGraph(const TracedGraph&) = default;
  /// The same.
  TracedGraph& operator=(const TracedGraph&) = default;
  ~TracedGraph() = default;

  /// The outputs, for inputs of the examples' shapes, dtypes and devices. Open tapes record it.
  [[nodiscard]] Tensors operator()(const Tensors& inputs,
                                   Location where = Location::current()) const;

  /// The number of nodes.
  [[nodiscard]] std::size_t size() const;
  /// The parameters and buffers that it reads, in that order.
  [[nodiscard]] std::vector<Parameter> parameters() const;
  /// A drawing, in Graphviz's language.
  [[nodiscard]] std::string to_dot() const;

 private:
  friend std::string to_string(const TracedGraph& graph);

  void trace(const detail::ListToList& f, const Tensors& examples, Location where);

  std::shared_ptr<const detail::Graph> graph_;
};

/// A table with a line for each node.
[[nodiscard]] std::string to_string(const TracedGraph& graph);

}  // namespace spool
#pragma GCC visibility pop
