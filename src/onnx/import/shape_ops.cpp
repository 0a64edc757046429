// ONNX's ops that make, convert and reshape tensors, and its branch.

#include <algorithm>

#include "onnx/import/node.hpp"
#include "spool/ops/random.hpp"

namespace spool::detail {
namespace {

DType dtype_in(const OnnxNode& n, const char* name, DType otherwise) {
  return dtype_numbered(n.integer(name, onnx_type_of(otherwise))).value_or(otherwise);
}

Tensor constant_of_shape(OnnxNode& n) {
  const OnnxAttribute* const given = n.attribute("value");
  const Tensor value = given != nullptr ? given->tensor : zeros({});
  return value.reshape({}).expand(n.integers(0));
}

Tensor range(OnnxNode& n) {
  const double steps =
      (n.number(1).to<double>() - n.number(0).to<double>()) / n.number(2).to<double>();
  return arange(n.number(0), n.number(steps < 0 ? 0 : 1), n.number(2), {n.peek(0).dtype()});
}

Tensor eye_like(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  const Tensor diagonals = arange(x.size(1)).unsqueeze(0) - arange(x.size(0)).unsqueeze(1);
  return (diagonals == n.integer("k", 0)).to(dtype_in(n, "dtype", x.dtype()));
}

Tensor sizes(OnnxNode& n) {
  const Shape shape = n.peek(0).shape();
  return tensor(Integers(shape.begin(), shape.end()))
      .slice(0, n.integer("start", 0), n.integer("end", INT64_MAX));
}

Tensor reshaped(OnnxNode& n) {
  Integers shape = n.integers(1);
  for (std::int64_t d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == 0 && !n.flag("allowzero")) shape[d] = n.peek(0).size(d);
  }
  return n.peek(0).reshape(shape);
}

Tensor flattened(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  const std::int64_t axis = n.integer("axis", 1) == x.dim() ? x.dim() : n.axis(1);
  Shape shape = {1, 1};
  for (std::int64_t d = 0; d < x.dim(); ++d) shape[d < axis ? 0 : 1] *= x.size(d);
  return x.reshape(shape);
}

Tensor squeezed(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  const Integers axes = n.list("axes", 1);
  std::vector<bool> is_named(x.shape().size(), axes.empty());
  for (const std::int64_t axis : axes) is_named[from_front(axis, x.dim())] = true;
  Shape shape;
  for (std::int64_t d = 0; d < x.dim(); ++d) {
    if (!is_named[d] || (axes.empty() && x.size(d) != 1)) shape.push_back(x.size(d));
  }
  return x.reshape(shape);
}

Tensor unsqueezed(OnnxNode& n) {
  Integers axes = n.list("axes", 1);
  Tensor x = n.peek(0);
  for (std::int64_t& axis : axes) axis = from_front(axis, x.dim() + std::ssize(axes));
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) x = x.unsqueeze(axis);
  return x;
}

Tensor transposed(OnnxNode& n) {
  const Integers order = up_to(n[0].shape().size());
  return n[0].permute(n.list("perm", OnnxNode::no_input, Integers(order.rbegin(), order.rend())));
}

Tensor expanded(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  Integers shape = n.integers(1);
  while (std::ssize(shape) < x.dim()) shape.insert(shape.begin(), 1);
  for (std::int64_t back = 1; back <= x.dim(); ++back) {
    if (shape.end()[-back] == 1) shape.end()[-back] = -1;
  }
  return x.expand(shape);
}

Tensor sliced(OnnxNode& n) {
  const Integers starts = n.list("starts", 1);
  const Integers ends = n.list("ends", 2);
  const Integers axes = n.list("axes", 3, up_to(starts.size()));
  const Integers steps = n.list("steps", 4, Integers(starts.size(), 1));
  Tensor x = n.peek(0);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::int64_t axis = axes.at(i);
    const std::int64_t step = std::clamp<std::int64_t>(steps.at(i), -INT32_MAX, INT32_MAX);
    // Going back, a start before the front is the front.
    x = step >= 0
            ? x.slice(axis, starts[i], ends.at(i), step)
            : flip(x, axis).slice(axis, ~std::max(starts[i], -x.size(axis)), ~ends.at(i), -step);
  }
  return x;
}

Tensors parts(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  const std::int64_t axis = n.axis(0);
  const Integers lengths = n.list("split", 1);
  if (!lengths.empty()) return split(x, lengths, axis);
  const std::int64_t count = std::ssize(n.instruction.outputs);
  const std::int64_t each = (x.size(axis) + count - 1) / count;
  Tensors out;
  for (std::int64_t i = 0; i < count; ++i) out.push_back(x.slice(axis, i * each, (i + 1) * each));
  return out;
}

/// One part of a split, by its position: see `index_splits`.
Tensor part_at(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  const std::int64_t axis = n.axis(0);
  const Tensors all = !n.has(2) && !n.flag("keepdims", true) ? unbind(x, axis)
                      : n.has(2) && n.peek(2).dim() > 0
                          ? split(x, n.integers(2), axis)
                          : split(x, n.has(2) ? n.integers(2).at(0) : 1, axis);
  const std::int64_t at = n.integers(1).at(0);
  return all.at(at < 0 ? at + std::ssize(all) : at);
}

Tensor wrapped(Tensor x, const Integers& padding) {
  for (std::size_t i = 0; i < padding.size(); i += 2) {
    const std::int64_t dim = -1 - static_cast<std::int64_t>(i / 2);
    if (padding[i] == 0 && padding[i + 1] == 0) continue;
    const Tensor places = arange(-padding[i], x.size(dim) + padding[i + 1], {.device = x.device()});
    x = index_select(x, dim, places % x.size(dim));
  }
  return x;
}

Tensor padded(OnnxNode& n) {
  const Tensor& x = n.peek(0);
  const Integers pads = n.list("pads", 1);
  const Integers axes = n.list("axes", 3, up_to(x.shape().size()));
  n.require(pads.size() == 2 * axes.size(), "pads");
  Integers padding(2 * x.shape().size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t pair = 2 * (x.dim() - 1 - from_front(axes[i], x.dim()));
    padding[pair] = pads[i];
    padding[pair + 1] = pads[i + axes.size()];
    n.require(std::max(pads[i], padding[pair + 1]) < INT32_MAX &&
                  std::min(pads[i], padding[pair + 1]) > -INT32_MAX,
              "pads");
  }
  while (padding.size() > Shape::max_rank && padding.back() == 0 && padding.end()[-2] == 0)
    padding.resize(padding.size() - 2);
  const std::string mode = n.text("mode", "constant");
  if (mode == "wrap") return wrapped(x, padding);
  if (mode != "constant")
    return pad(x, padding, {mode == "edge" ? PadMode::replicate : PadMode::reflect});
  const bool has_value = n.has(2) && n.peek(2).numel() > 0;
  return pad(x, padding, {.value = has_value ? n.number(2) : Scalar(n.real("value", 0))});
}

Tensor triangle(OnnxNode& n) {
  const std::int64_t k = n.has(1) ? n.number(1).to<std::int64_t>() : 0;
  return n.flag("upper", true) ? triu(n.peek(0), k) : tril(n.peek(0), k);
}

std::int64_t block_size(OnnxNode& n) {
  const std::int64_t size = n.integer("blocksize", 0);
  n.require(size > 0 && size < 1 << 16 && n[0].dim() == 4, "blocksize or rank");
  return size;
}

Tensor depth_to_space(OnnxNode& n) {
  const std::int64_t b = block_size(n);
  const Shape s = n[0].shape();
  const std::int64_t channels = s[1] / (b * b);
  const Tensor blocks =
      n.text("mode", "DCR") == "DCR"
          ? n[0].reshape({s[0], b, b, channels, s[2], s[3]}).permute({0, 3, 4, 1, 5, 2})
          : n[0].reshape({s[0], channels, b, b, s[2], s[3]}).permute({0, 1, 4, 2, 5, 3});
  return blocks.reshape({s[0], channels, s[2] * b, s[3] * b});
}

Tensor space_to_depth(OnnxNode& n) {
  const std::int64_t b = block_size(n);
  const Shape s = n[0].shape();
  return n[0]
      .reshape({s[0], s[1], s[2] / b, b, s[3] / b, b})
      .permute({0, 3, 5, 1, 2, 4})
      .reshape({s[0], s[1] * b * b, s[2] / b, s[3] / b});
}

Tensor drawn(OnnxNode& n, bool is_normal) {
  const Shape shape = n.has(0) ? n[0].shape() : Shape(n.list("shape"));
  const TensorOptions options = {dtype_in(n, "dtype", n.has(0) ? n[0].dtype() : DType::float32),
                                 n.device};
  if (is_normal) return (randn(shape, options) * n.real("scale", 1)) + n.real("mean", 0);
  return (rand(shape, options) * (n.real("high", 1) - n.real("low", 0))) + n.real("low", 0);
}

Tensors branch(OnnxNode& n) {
  const OnnxAttribute* const otherwise = n.attribute("else_branch");
  const OnnxAttribute* const then = n.attribute("then_branch");
  n.require(then != nullptr && then->graph && otherwise != nullptr && otherwise->graph, "branches");
  const bool holds = n.number(0).to<bool>();
  const Program& taken = *(holds ? then : otherwise)->graph;
  const std::size_t first = 1 + (holds ? otherwise->graph->inputs.size() : 0);
  Tensors captured;
  for (std::size_t i = 0; i < taken.inputs.size(); ++i) captured.push_back(n.peek(first + i));
  return run_program(taken, captured);
}

}  // namespace

Operators shape_operators() {
  // clang-format off
  return {
    SPOOL_ONNX_OP("Identity", 1, "", n.take(0)),
    // Their other attributes concern only 8-bit floats.
    SPOOL_ONNX_OP("Cast", 1, "to saturate round_mode", n[0].to(dtype_in(n, "to", n[0].dtype()))),
    SPOOL_ONNX_OP("CastLike", 2, "saturate round_mode", n.peek(0).to(n.peek(1).dtype())),
    {"Constant", {0, 1, "value value_float value_floats value_int value_ints", nullptr}},
    SPOOL_ONNX_OP("ConstantOfShape", 1, "value", constant_of_shape(n)),
    SPOOL_ONNX_OP("Range", 3, "stash_type #0 #1 #2", range(n)),
    SPOOL_ONNX_OP("EyeLike", 1, "dtype k", eye_like(n)),
    SPOOL_ONNX_OP("RandomNormal", 0, "dtype mean scale shape", drawn(n, true)),
    SPOOL_ONNX_OP("RandomNormalLike", 1, "dtype mean scale", drawn(n, true)),
    SPOOL_ONNX_OP("RandomUniform", 0, "dtype high low shape", drawn(n, false)),
    SPOOL_ONNX_OP("RandomUniformLike", 1, "dtype high low", drawn(n, false)),
    SPOOL_ONNX_OP("Shape", 1, "start end", sizes(n)),
    SPOOL_ONNX_OP("Size", 1, "", full({}, n.peek(0).numel())),
    SPOOL_ONNX_OP("Reshape", 2, "allowzero", reshaped(n)),
    SPOOL_ONNX_OP("Flatten", 1, "axis", flattened(n)),
    SPOOL_ONNX_OP("Squeeze", 1, "axes", squeezed(n)),
    SPOOL_ONNX_OP("Unsqueeze", 1, "axes", unsqueezed(n)),
    SPOOL_ONNX_OP("Transpose", 1, "perm", transposed(n)),
    SPOOL_ONNX_OP("Expand", 2, "", expanded(n)),
    SPOOL_ONNX_OP("Tile", 2, "", repeat(n.peek(0), n.integers(1))),
    SPOOL_ONNX_OP("Slice", 1, "axes ends starts", sliced(n)),
    SPOOL_ONNX_OP("Concat", 1, "axis", cat(n.all(), n.axis(0))),
    {"Split", {1, SIZE_MAX, "axis num_outputs split", parts}},
    SPOOL_ONNX_OP("SplitAt", 2, "axis keepdims", part_at(n)),
    SPOOL_ONNX_OP("Pad", 1, "mode=constant|reflect|edge|wrap pads value #2", padded(n)),
    SPOOL_ONNX_OP("Trilu", 1, "upper", triangle(n)),
    SPOOL_ONNX_OP("DepthToSpace", 1, "blocksize mode=DCR|CRD", depth_to_space(n)),
    SPOOL_ONNX_OP("SpaceToDepth", 1, "blocksize", space_to_depth(n)),
    {"If", {1, SIZE_MAX, "else_branch then_branch", branch}},
  };
  // clang-format on
}

}  // namespace spool::detail
