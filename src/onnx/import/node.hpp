#pragma once

// One node of an ONNX graph, as the function that translates it to Spool's ops sees it.

#include <string_view>

#include "core/fail.hpp"
#include "onnx/import/program.hpp"
#include "spool/ops/activation.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/indexing.hpp"
#include "spool/ops/linalg.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {

class OnnxNode {
 public:
  static constexpr std::size_t no_input = SIZE_MAX;

  OnnxNode(const Program& program, const Instruction& instruction, Tensors inputs);

  /// An input on the node's device, or an undefined tensor if it was left out.
  const Tensor& operator[](std::size_t i) { return on_device(i); }
  /// The same for its last use, so that an op may take its buffer.
  Tensor&& take(std::size_t i) { return std::move(on_device(i)); }
  [[nodiscard]] Tensors all();
  [[nodiscard]] std::size_t count() const { return instruction.inputs.size(); }
  /// An input wherever it is, for reading.
  [[nodiscard]] const Tensor& peek(std::size_t i) const { return inputs_[std::min(i, count())]; }
  [[nodiscard]] bool has(std::size_t i) const { return peek(i).defined(); }
  /// Whether an input is one number that is free to read: see `Source::is_known`.
  [[nodiscard]] bool is_number(std::size_t i) const;
  [[nodiscard]] Scalar number(std::size_t i) const;
  [[nodiscard]] Integers integers(std::size_t i) const;
  [[nodiscard]] Reals reals(std::size_t i) const;

  /// Null if it is absent.
  [[nodiscard]] const OnnxAttribute* attribute(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t otherwise) const;
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  [[nodiscard]] double real(std::string_view name, double otherwise) const;
  [[nodiscard]] std::string text(std::string_view name, const char* otherwise) const;
  /// A list that is an attribute, or in later versions of ONNX this input.
  [[nodiscard]] Integers list(std::string_view name, std::size_t input = no_input,
                              const Integers& otherwise = {}) const;
  /// The attribute "axis" of the first input, counted from the front.
  [[nodiscard]] std::int64_t axis(std::int64_t otherwise) const;

  [[nodiscard]] bool wants(std::size_t output) const {
    return output < instruction.outputs.size() && instruction.outputs[output] != 0;
  }
  /// Throws a `FileError` for a node that ONNX does not allow.
  void require(bool is_sound, std::string_view what) const;

  const Instruction& instruction;
  Device device = Device::cpu();

 private:
  Tensor& on_device(std::size_t i);

  const Program& program_;
  Tensors inputs_;  ///< With an undefined one at the end.
};

struct Operator {
  std::size_t least_inputs;
  std::size_t most_outputs;
  /// What a file may use, with spaces between. "axis" allows an attribute, and "mode=a|b" only
  /// those values of one. "-4" says that input 4 must be left out, and "#1" that input 1 is an
  /// option, which is never trained.
  std::string_view terms;
  Tensors (*run)(OnnxNode& n);
};

using Operators = std::map<std::string_view, Operator>;

Operators math_operators();
Operators shape_operators();
Operators index_operators();
Operators window_operators();
Operators layer_operators();
Operators sequence_operators();
/// These have no name in ONNX. `fuse` makes them.
Operators fused_operators();

/// `axis` of a tensor of this rank, counted from the front.
std::int64_t from_front(std::int64_t axis, std::int64_t rank);
/// `t` in the rank of `other`, since Spool may take a broadcast across ranks for a mistake.
Tensor lifted(Tensor t, const Tensor& other);
/// `matmul` as NumPy has it, for integers too.
Tensor batched_product(const Tensor& a, const Tensor& b);
Tensor resized(OnnxNode& n);

inline Tensors one_output(Tensor t) {
  Tensors outputs;
  outputs.push_back(std::move(t));
  return outputs;
}

}  // namespace spool::detail

/// A row of `Operators`, for an op of one output.
#define SPOOL_ONNX_OP(name, least_inputs, terms, ...)                             \
  {                                                                               \
    name, {                                                                       \
      least_inputs, 1, terms, [](OnnxNode& n) { return one_output(__VA_ARGS__); } \
    }                                                                             \
  }
