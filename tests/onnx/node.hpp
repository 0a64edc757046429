#pragma once

// One node of an ONNX graph, as the function that translates it to Spool's ops sees it.

#include <map>
#include <set>
#include <stdexcept>

#include "support.hpp"

namespace onnx {

/// Thrown with a reason that excluded.txt must list.
struct Excluded : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Node {
  /// An input, or an undefined tensor if it was left out.
  const Tensor& operator[](std::size_t i) const {
    static const Tensor undefined;
    return i < inputs.size() ? inputs[i] : undefined;
  }

  /// Attributes. One that no translation asks for excludes the case.
  Tensor attribute(const std::string& name);
  std::int64_t integer(const std::string& name, std::int64_t otherwise);
  double real(const std::string& name, double otherwise);
  std::string text(const std::string& name, const std::string& otherwise);
  /// A list that is an attribute, or in later versions of ONNX this input.
  Integers list(const std::string& name, std::size_t input = SIZE_MAX,
                const Integers& otherwise = {});

  [[noreturn]] void lacks(const std::string& feature) const {
    throw Excluded("attribute " + op + " " + feature);
  }
  [[nodiscard]] bool wants(std::size_t output) const {
    return output < outputs.size() && !outputs[output].empty();
  }

  std::string op;
  Device device;
  Tensors inputs;
  std::vector<std::string> outputs;
  StateDict attributes;
  std::map<std::string, std::string> texts;
  std::set<std::string> asked;
  /// Set where Spool's rule is not ONNX's, but gives the same result for some inputs.
  std::string may_differ;
};

using Translations = std::map<std::string, std::function<Tensors(Node&)>>;

Translations math_ops();
Translations shape_ops();
Translations layer_ops();

}  // namespace onnx

/// A row of `Translations`, for an op of one output.
#define OP(name, ...) {name, [](Node& n) -> Tensors { return {__VA_ARGS__}; }}
