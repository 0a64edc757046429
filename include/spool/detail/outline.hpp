#pragma once

// A function's graph with nothing of the engine in it, for components that write it in other
// formats. It is not for programs.

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "spool/detail/function.hpp"
#include "spool/parameter.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

/// A number, a list of numbers or a word. A word may have no name.
struct Attribute {
  const char* name;
  std::vector<Scalar> numbers = {};
  bool is_list = false;
  std::string word = {};
};
using Attributes = std::vector<Attribute>;

/// A node's place in its graph.
using NodeId = std::int64_t;
constexpr NodeId no_node = -1;

/// One input of a node: another's value, a number, or neither if it was omitted.
struct NodeInput {
  const char* name;
  NodeId node = no_node;
  std::optional<Scalar> number = std::nullopt;
  bool is_last_use = false;  ///< So a primitive may take its buffer.
};

struct OutlineNode {
  /// The struct of a primitive, such as "Cumsum"; an op that is kept whole, such as "layer_norm";
  /// or "input", "constant" or "parameter". It is empty for a later output of the node `first`.
  std::string kind;
  Attributes attributes;
  std::vector<NodeInput> inputs;
  NodeId first = no_node;

  Shape shape;
  DType dtype = DType::float32;
  Tensor value;  ///< It is there for a constant, and for what is small and made only of constants.
  Parameter parameter;
  bool is_buffer = false;

  // The program's own call that led to it.
  const char* op = nullptr;
  Location where = Location::unknown();
  std::string module;
};

/// Only what leads to an output is in it. Moves between devices and layouts are left out.
struct Outline {
  std::vector<OutlineNode> nodes;  ///< The inputs come first.
  std::vector<NodeId> outputs;
  std::exception_ptr refusal;  ///< What the function threw, in place of all that.
};

/// Traces `f`, as it evaluates, on inputs that are like `examples` but have these `shapes`. No
/// kernel runs on them or on parameters, so a large size costs next to nothing. It throws if `f`
/// does what no graph can repeat.
Outline outline_of(const ListToList& f, const Tensors& examples, const std::vector<Shape>& shapes);

}  // namespace spool::detail
#pragma GCC visibility pop
