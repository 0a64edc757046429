// Reductions and products.

#include <algorithm>
#include <cmath>

#include "onnx/export/site.hpp"

namespace spool::detail {
namespace {

/// How many values make one result, in each probe.
Series count_over(const Site& s, const Integers& dims) {
  Series count = s.series([](const OutlineNode& /*node*/) { return 1; });
  for (const std::int64_t dim : dims)
    std::ranges::transform(count, s.sizes(0, dim), count.begin(), std::multiplies());
  return count;
}

/// ONNX Runtime adds in one running float, so a long sum is taken a dim at a time.
Wire total_over_dims(const Site& s, const char* type, Wire x, bool keepdim) {
  const Integers dims = s.integers("dims");
  if (std::ranges::max(count_over(s, dims)) <= 4096) return reduced(type, x, dims, keepdim);
  for (std::size_t i = dims.size(); i-- > 0;) x = reduced(type, x, {dims[i]}, keepdim);
  return x;
}

/// The sum of `x` over the node's dims, over its "divisor".
Wire divided_total(const Site& s, const Wire& x, bool keepdim) {
  if (s.varying("divisor")[0] == count_over(s, s.integers("dims")))
    return total_over_dims(s, "ReduceMean", x, keepdim);
  return total_over_dims(s, "ReduceSum", x, keepdim) / s.scalar("divisor", x.dtype);
}

/// ONNX leaves open what NaN does to a maximum.
Wire extreme_of(const char* type, const Wire& x, const Integers& dims, bool keepdim) {
  Wire found = reduced(type, x, dims, keepdim);
  if (!is_floating_point(x.dtype)) return found;
  return pick(reduced("ReduceMax", is_nan(x).to(DType::int32), dims, keepdim).to(DType::boolean),
              NAN, found);
}

/// Over several dims, a position is one in all of them, flattened.
Wire position_of(const Site& s, const char* type, const Integers& dims, bool keepdim) {
  Wire x = s.wide(0);
  Integers order = up_to(s.rank(0));
  std::erase_if(order, [&](std::int64_t d) { return std::ranges::count(dims, d) > 0; });
  std::int64_t axis = std::ssize(order);
  if (dims.size() == 1) {
    axis = dims[0];
  } else {
    Integers shape(order.size(), 0);
    shape.push_back(-1);
    order.insert(order.end(), dims.begin(), dims.end());
    x = s.b.op("Reshape", {permuted(x, order), s.b.list(shape)});
  }
  const auto first = [&](const char* op, const Wire& of) {
    return s.b.op(op, {of}, {{"axis", axis}, {"keepdims", 0}}, DType::int64);
  };
  Wire found = first(type, x);
  if (is_floating_point(x.dtype)) {
    const Wire flags = is_nan(x).to(DType::int32);
    found = pick(reduced("ReduceMax", flags, {axis}, false).to(DType::boolean),
                 first("ArgMax", flags), found);
  }
  return keepdim ? with_dims_at(found, dims) : found;
}

Wire write_reduce(const Site& s) {
  const Integers dims = s.integers("dims");
  const bool keepdim = s.rank() == s.rank(0);
  const std::string& reducer = s.word();
  if (reducer.starts_with("arg"))
    return position_of(s, reducer == "argmax" ? "ArgMax" : "ArgMin", dims, keepdim);
  if (reducer != "sum")
    return extreme_of(reducer == "max" ? "ReduceMax" : "ReduceMin", s.wide(0), dims, keepdim);
  const Wire x = s.as(0, widened_for_onnx(s.node.dtype));
  return s.attribute("divisor") != nullptr ? divided_total(s, x, keepdim)
                                           : total_over_dims(s, "ReduceSum", x, keepdim);
}

Wire write_squares(const Site& s) {
  Wire x = s.wide(0);
  if (s.integer("centred") != 0) x = x - total_over_dims(s, "ReduceMean", x, true);
  const Wire total = divided_total(s, x * x, true);
  return s.integer("rooted") != 0 ? mapped("Sqrt", total) : total;
}

Wire write_power_norm(const Site& s) {
  const Integers dims = s.integers("dims");
  const double p = s.real("p");
  const Wire sizes = mapped("Abs", s.wide(0));
  const Wire most = reduced(p > 0 ? "ReduceMax" : "ReduceMin", sizes, dims, true);
  const Wire scale = pick(is_equal(most / most, 1), most, 1);
  return combined("Pow", reduced("ReduceSum", combined("Pow", sizes / scale, p), dims, true),
                  1 / p) *
         scale;
}

Wire write_linear(const Site& s) {
  if (s.rank(0) == 2) return s.b.op("Gemm", {s.wide(0), s.wide(1), s.wide(2)}, {{"transB", 1}});
  const Wire product = s.b.op("MatMul", {s.wide(0), permuted(s.wide(1), {1, 0})});
  return s.has(2) ? product + s.wide(2) : product;
}

Wire write_einsum(const Site& s) {
  Wires operands;
  for (std::size_t i = 0; i < s.node.inputs.size(); ++i)
    operands.push_back(s.as(i, widened_for_onnx(s.node.dtype)));
  return s.b.op("Einsum", operands, {{"equation", s.word()}});
}

Wire write_softmax(const Site& s) {
  const char* const type = s.integer("logarithm") != 0 ? "LogSoftmax" : "Softmax";
  if (s.rank() == 0) return without_dims(mapped(type, with_dims_at(s.wide(0), {0})), {0});
  return s.b.op(type, {s.wide(0)}, {{"axis", s.integer("dim")}});
}

Wire write_cross_entropy(const Site& s) {
  Settings settings = {{"reduction", "none"}};
  if (s.attribute("ignored") != nullptr) settings.push_back({"ignore_index", s.integer("ignored")});
  return s.b.op("SoftmaxCrossEntropyLoss", {s.wide(0), s.as(1, DType::int64)}, settings) *
         s.real("unit");
}

}  // namespace

Writers reduction_writers() {
  // clang-format off
  return {
    SPOOL_ONNX_WRITER("Reduce", write_reduce(s)),
    SPOOL_ONNX_WRITER("Cumsum", s.b.op("CumSum", {s.as(0, widened_for_onnx(s.node.dtype)), s.scalar("dim", DType::int64)})),
    SPOOL_ONNX_WRITER("SumOfSquares", write_squares(s)),
    SPOOL_ONNX_WRITER("PowerNorm", write_power_norm(s)),
    SPOOL_ONNX_WRITER("ProductOfRows", reduced("ReduceProd", s.wide(0), {0}, true)),
    SPOOL_ONNX_WRITER("prod", reduced("ReduceProd", s.wide(0), {0}, true)),
    SPOOL_ONNX_WRITER("Softmax", write_softmax(s)),
    SPOOL_ONNX_WRITER("CrossEntropy", write_cross_entropy(s)),
    SPOOL_ONNX_WRITER("Matmul", s.b.op("MatMul", {s.wide(0), s.wide(1)})),
    SPOOL_ONNX_WRITER("matmul", s.b.op("MatMul", {s.wide(0), s.wide(1)})),
    SPOOL_ONNX_WRITER("Linear", write_linear(s)),
    SPOOL_ONNX_WRITER("linear", write_linear(s)),
    SPOOL_ONNX_WRITER("einsum", write_einsum(s)),
  };
  // clang-format on
}

}  // namespace spool::detail
