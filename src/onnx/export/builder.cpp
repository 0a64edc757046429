#include "onnx/export/builder.hpp"

#include "core/fail.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {
namespace {

Wire beside(const WireOrNumber& own, const WireOrNumber& other) {
  return own.wire.exists() ? own.wire : other.wire.builder->number(own.number, other.wire.dtype);
}

}  // namespace

Wire Wire::to(DType other) const {
  if (!exists() || other == dtype) return *this;
  return builder->op("Cast", {*this}, {{"to", onnx_type_of(other)}}, other);
}

std::string Builder::new_name(const std::string& wanted) {
  std::string name = wanted;
  while (name.empty() || names_.contains(name)) name += fmt::format("_{}", names_.size());
  return *names_.insert(name).first;
}

Wires Builder::op_of_many(const std::string& type, const Wires& inputs, Settings settings,
                          const std::vector<DType>& dtypes) {
  WrittenNode node = {type,
                      new_name(fmt::format("{}/{}_{}", scope, type, nodes.size())),
                      {},
                      {},
                      std::move(settings)};
  for (const Wire& input : inputs) node.inputs.push_back(input.name);
  while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
  Wires outputs;
  for (const DType dtype : dtypes) {
    node.outputs.push_back(outputs.empty() ? node.name : new_name(node.name));
    outputs.push_back({this, node.outputs.back(), dtype});
  }
  nodes.push_back(std::move(node));
  return outputs;
}

Wire Builder::op(const std::string& type, const Wires& inputs, Settings settings,
                 std::optional<DType> dtype) {
  return op_of_many(type, inputs, std::move(settings), {dtype ? *dtype : inputs.at(0).dtype})
      .front();
}

Wire Builder::constant(const Tensor& value) {
  return op("Constant", {}, {{"value", value}}, value.dtype());
}

Wire Builder::number(Scalar value, DType dtype) {
  // A bound that was left out is the widest of all.
  if (dtype == DType::int32) value = std::clamp<double>(value.to<double>(), INT32_MIN, INT32_MAX);
  Wire& known =
      small_constants_[fmt::format("{} {:a} {}", dtype, value.to<double>(),
                                   value.dtype() == DType::float64 ? 0 : value.to<std::int64_t>())];
  if (!known.exists()) known = constant(full({}, value, {value.dtype()}).to(dtype));
  return known;
}

Wire Builder::list(const Integers& values) {
  std::string key;
  for (const std::int64_t value : values) key += fmt::format("{},", value);
  Wire& known = small_constants_[key];
  if (!known.exists()) known = constant(tensor(values));
  return known;
}

Wire Builder::initializer(const std::string& name, const Tensor& value, const char* mark) {
  initializers.push_back({name, value, mark});
  return {this, name, value.dtype()};
}

Wire combined(const char* type, const WireOrNumber& a, const WireOrNumber& b,
              std::optional<DType> gives) {
  const Wires both = {beside(a, b), beside(b, a)};
  return both[0].builder->op(type, both, {}, gives);
}

Wire pick(const Wire& condition, const WireOrNumber& a, const WireOrNumber& b) {
  const Wires all = {condition, beside(a, b), beside(b, a)};
  return condition.builder->op("Where", all, {}, all[1].dtype);
}

Wire size_along(const Wire& x, std::int64_t dim) {
  Builder& b = *x.builder;
  return b.op("Gather", {b.op("Shape", {x}, {}, DType::int64), b.number(dim, DType::int64)});
}

Wire counting_to(const Wire& end) {
  Builder& b = *end.builder;
  return b.op("Range", {b.number(0, DType::int64), end, b.number(1, DType::int64)});
}

Wire joined(Builder& b, const Wires& scalars) {
  Wires parts;
  for (const Wire& scalar : scalars) parts.push_back(with_dims_at(scalar, {0}));
  return parts.size() == 1 ? parts[0] : b.op("Concat", parts, {{"axis", 0}});
}

Wire with_dims_at(const Wire& x, const Integers& dims) {
  return dims.empty() ? x : x.builder->op("Unsqueeze", {x, x.builder->list(dims)});
}

Wire without_dims(const Wire& x, const Integers& dims) {
  return dims.empty() ? x : x.builder->op("Squeeze", {x, x.builder->list(dims)});
}

Wire permuted(const Wire& x, const Integers& order) {
  return order == up_to(order.size()) ? x : x.builder->op("Transpose", {x}, {{"perm", order}});
}

Wire reduced(const char* type, const Wire& x, const Integers& dims, bool keepdim) {
  if (dims.empty()) return x;
  return x.builder->op(type, {x, x.builder->list(dims)}, {{"keepdims", keepdim ? 1 : 0}});
}

Wire lying_along(const Wire& vector, std::int64_t dim, std::int64_t rank) {
  Integers others = up_to(rank);
  std::erase(others, dim);
  return with_dims_at(vector, others);
}

}  // namespace spool::detail
