#pragma once

// An ONNX graph, ready to run: its nodes in order, with numbers for names.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "onnx/types.hpp"
#include "spool/detail/call.hpp"
#include "spool/onnx.hpp"

namespace spool::detail {

struct Operator;
struct Program;

/// The number of a value in its graph. 0 stands for one that is left out.
using ValueId = std::size_t;

/// One number or text is a list of one.
struct OnnxAttribute {
  Integers integers = {};
  Reals reals = {};
  std::vector<std::string> texts = {};
  Tensor tensor = {};
  std::shared_ptr<const Program> graph = nullptr;
};

struct Instruction {
  std::string op;
  const Operator* translation = nullptr;
  std::int64_t opset = 0;
  std::map<std::string, OnnxAttribute, std::less<>> attributes;
  /// The node's own, and then what its subgraphs take from outside, in the order of their names.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<bool> is_last_use;  ///< For each input.
  Ref<ModulePath> name;
};

struct Source {
  Tensor constant = {};  ///< On the host.
  Parameter parameter = {};
  /// It depends only on constants and shapes, so reading it neither waits nor cuts a gradient.
  bool is_known = false;
};

struct Program {
  std::vector<Source> values = {Source()};
  std::vector<ValueId> inputs;
  std::vector<Instruction> instructions;
  std::vector<ValueId> outputs;
};

/// An initialiser that the module will hold.
struct Weight {
  std::string name;
  Tensor value;
  bool is_trained;
  Source* source;  ///< Where the parameter goes.
};

struct OnnxModel {
  std::shared_ptr<Program> program;
  std::vector<onnx::Port> inputs;
  std::vector<onnx::Port> outputs;
  io::Metadata metadata;
  std::vector<Weight> weights;
  Parameter sample;  ///< One that is floating-point, which shows where the module has been moved.
};

OnnxModel read_model(const std::string& path);

/// Replaces the runs of nodes that exporters write for one of Spool's fused ops.
void fuse(Program& program);

/// Constants and shapes are worked out on the host, so an output may be there too.
Tensors run_program(const Program& program, const Tensors& inputs);

}  // namespace spool::detail
