#pragma once

// What a traced function is: like a tape, a flat list with one node for each tensor. Unlike a tape,
// it has the function's constants and integers too, and it can be run again.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "autograd/mode.hpp"
#include "ops/primitive.hpp"

namespace spool::detail {

struct Node {
  /// The name that a tape would record it by; or "input", "constant" or "parameter".
  const char* op = nullptr;
  std::shared_ptr<const Primitive> primitive;
  /// For an op that an outline keeps whole, which has no primitive.
  std::optional<Attributes> whole;
  std::vector<NodeInput> inputs;
  /// A primitive has a node for each output, in a row, and a check has one for none. This is the
  /// count in the first, and `first` in the others is where that is.
  std::size_t outputs = 1;
  NodeId first = no_node;
  Tensor constant;
  Parameter parameter;

  // Of one sample.
  Shape shape;
  DType dtype = DType::float32;
  Device device;

  bool is_mapped = false;          ///< It depends on the graph's inputs, or on a random draw.
  bool is_used = false;            ///< It is an output, or the input of a later node.
  bool is_paused = false;          ///< It was made under a `NoGrad`.
  bool is_unchecked = false;       ///< It may be NaN, even under `CheckNumerics`.
  bool is_differentiated = false;  ///< The function took a derivative of it.

  Origin origin;  ///< Its module is the next, which this keeps alive.
  Ref<ModulePath> module;
};

struct Graph {
  std::vector<Node> nodes;  ///< The inputs come first.
  std::size_t input_count = 0;
  std::vector<NodeId> outputs;  ///< `no_node` is an undefined tensor.

  /// What the tapes around it said, if a layer took its mode from them.
  std::optional<TapesSay> mode;

  /// Removes what leads to no output, no check and no draw, and finds the last use of each value.
  void prune();

  /// The outputs for these inputs. Given `samples`, all of both have them along a new dim 0.
  [[nodiscard]] Tensors run(const Tensors& inputs,
                            std::optional<Chunk> samples = std::nullopt) const;
};

/// Refuses a `t` that differs in shape, dtype or device from the tensor that `node` was traced
/// with.
void require_as_traced(const Node& node, const std::string& name, const Tensor& t);

}  // namespace spool::detail
