#pragma once

// Writes ONNX nodes as if they were arithmetic: `(x + 1) * b.op("Erf", {x})`.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "onnx/types.hpp"
#include "spool/scalar.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {

class Builder;

/// A value in the graph that is being written. One with no name is an input that is left out.
struct Wire {
  [[nodiscard]] bool exists() const { return !name.empty(); }
  [[nodiscard]] Wire to(DType other) const;

  Builder* builder = nullptr;
  std::string name = {};
  DType dtype = DType::float32;
};
using Wires = std::vector<Wire>;

struct Setting {
  using Value = std::variant<std::int64_t, double, std::string, Integers, Tensor>;

  std::string name;
  Value value;
};
using Settings = std::vector<Setting>;

struct WrittenNode {
  std::string op;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Settings settings;
};

struct WrittenTensor {
  std::string name;
  Tensor value;
  const char* mark;
};

class Builder {
 public:
  /// A node of one output. By default that has the dtype of the first input.
  Wire op(const std::string& type, const Wires& inputs, Settings settings = {},
          std::optional<DType> dtype = std::nullopt);
  Wires op_of_many(const std::string& type, const Wires& inputs, Settings settings,
                   const std::vector<DType>& dtypes);

  Wire constant(const Tensor& value);
  Wire number(Scalar value, DType dtype);
  Wire list(const Integers& values);
  Wire initializer(const std::string& name, const Tensor& value, const char* mark);

  /// `wanted`, or something like it if that is taken.
  std::string new_name(const std::string& wanted);
  void need_opset(std::int64_t least) { opset = std::max(opset, least); }

  std::int64_t opset = 18;
  std::string scope;  ///< The module that new nodes are named after.
  std::vector<WrittenNode> nodes;
  std::vector<WrittenTensor> initializers;

 private:
  std::set<std::string> names_;
  std::map<std::string, Wire> small_constants_;
};

/// A wire, or a number that takes the dtype of the wire that it meets.
struct WireOrNumber {
  WireOrNumber(Wire wire) : wire(std::move(wire)) {}
  WireOrNumber(double number) : number(number) {}

  Wire wire;
  double number = 0;
};

/// An elementwise op, of the dtype of its operands; or with `gives`, of that one.
Wire combined(const char* type, const WireOrNumber& a, const WireOrNumber& b,
              std::optional<DType> gives = std::nullopt);
inline Wire operator+(const WireOrNumber& a, const WireOrNumber& b) {
  return combined("Add", a, b);
}
inline Wire operator-(const WireOrNumber& a, const WireOrNumber& b) {
  return combined("Sub", a, b);
}
inline Wire operator*(const WireOrNumber& a, const WireOrNumber& b) {
  return combined("Mul", a, b);
}
inline Wire operator/(const WireOrNumber& a, const WireOrNumber& b) {
  return combined("Div", a, b);
}
inline Wire is_less(const WireOrNumber& a, const WireOrNumber& b) {
  return combined("Less", a, b, DType::boolean);
}
inline Wire is_equal(const WireOrNumber& a, const WireOrNumber& b) {
  return combined("Equal", a, b, DType::boolean);
}
Wire pick(const Wire& condition, const WireOrNumber& a, const WireOrNumber& b);
/// An op of one input, with no attributes.
inline Wire mapped(const char* type, const Wire& x) { return x.builder->op(type, {x}); }
inline Wire is_nan(const Wire& x) { return x.builder->op("IsNaN", {x}, {}, DType::boolean); }

/// The rest take and give int64 scalars.
Wire size_along(const Wire& x, std::int64_t dim);
Wire counting_to(const Wire& end);
/// One vector of them.
Wire joined(Builder& b, const Wires& scalars);

Wire with_dims_at(const Wire& x, const Integers& dims);
Wire without_dims(const Wire& x, const Integers& dims);
Wire permuted(const Wire& x, const Integers& order);
Wire reduced(const char* type, const Wire& x, const Integers& dims, bool keepdim);
/// A vector, to broadcast along one dim of a tensor of this rank.
Wire lying_along(const Wire& vector, std::int64_t dim, std::int64_t rank);

}  // namespace spool::detail
