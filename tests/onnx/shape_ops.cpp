// ONNX's ops that make, convert, reshape and index tensors.

#include <algorithm>
#include <numeric>

#include "onnx/node.hpp"

namespace onnx {
namespace {

std::int64_t from_front(std::int64_t axis, std::int64_t rank) {
  return axis < 0 ? axis + rank : axis;
}

Integers up_to(std::size_t count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

DType dtype_numbered(std::int64_t number) {
  const std::map<std::int64_t, DType> known = {
      {1, DType::float32}, {2, DType::uint8},    {6, DType::int32},    {7, DType::int64},
      {9, DType::boolean}, {10, DType::float16}, {11, DType::float64}, {16, DType::bfloat16}};
  if (!known.contains(number)) throw Excluded(fmt::format("dtype number {}", number));
  return known.at(number);
}

/// `saturate` concerns only 8-bit floats.
Tensor cast(Node& n, DType dtype) {
  n.integer("saturate", 1);
  return n[0].to(dtype);
}

Tensor constant(Node& n) {
  const std::string name = n.attributes.begin()->first;
  return n.attribute(name);
}

Tensor filled(Node& n) {
  const Tensor value = n.attribute("value");
  if (!value.defined()) return zeros(integers(n[0]), {.device = n.device});
  return full(integers(n[0]), value.item<double>(), {value.dtype(), n.device});
}

Tensor range(const Node& n) {
  return arange(n[0].item<double>(), n[1].item<double>(), n[2].item<double>(),
                {n[0].dtype(), n.device});
}

Tensor eye_like(Node& n) {
  const DType dtype =
      n.attributes.contains("dtype") ? dtype_numbered(n.integer("dtype", 1)) : n[0].dtype();
  const std::int64_t k = n.integer("k", 0);
  return pad(eye(n[0].size(0), n[0].size(1), {dtype, n.device}), {k, -k});
}

Tensor sizes(Node& n) {
  const Tensor all = tensor(Integers(n[0].shape().begin(), n[0].shape().end()));
  return all.slice(0, n.integer("start", 0), n.integer("end", INT64_MAX)).to(n.device);
}

Tensor reshaped(Node& n) {
  Integers shape = integers(n[1]);
  const bool zero_copies = n.integer("allowzero", 0) == 0;
  for (std::int64_t d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == 0 && zero_copies) shape[d] = n[0].size(d);
  }
  return n[0].reshape(shape);
}

Tensor flattened(Node& n) {
  const std::int64_t axis = from_front(n.integer("axis", 1), n[0].dim());
  return n[0].unsqueeze(0).unsqueeze(-1).flatten(axis + 1).flatten(0, axis);
}

Tensor squeezed(Node& n, bool adds) {
  Integers axes = n.list("axes", 1, up_to(n[0].shape().size()));
  for (std::int64_t& axis : axes)
    axis = from_front(axis, n[0].dim() + (adds ? std::ssize(axes) : 0));
  std::ranges::sort(axes);
  if (!adds) std::ranges::reverse(axes);
  Tensor x = n[0];
  for (const std::int64_t axis : axes) x = adds ? x.unsqueeze(axis) : x.squeeze(axis);
  return x;
}

Tensor transposed(Node& n) {
  const Integers order = up_to(n[0].shape().size());
  return n[0].permute(n.list("perm", SIZE_MAX, Integers(order.rbegin(), order.rend())));
}

Tensor expanded(const Node& n) {
  Integers shape = integers(n[1]);
  while (std::ssize(shape) < n[0].dim()) shape.insert(shape.begin(), 1);
  for (std::int64_t back = 1; back <= n[0].dim(); ++back) {
    if (shape.end()[-back] == 1) shape.end()[-back] = -1;
  }
  return n[0].expand(shape);
}

Tensor sliced(Node& n) {
  const Integers starts = n.list("starts", 1);
  const Integers ends = n.list("ends", 2);
  const Integers axes = n.list("axes", 3, up_to(starts.size()));
  const Integers steps = n.list("steps", 4, Integers(starts.size(), 1));
  Tensor x = n[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    x = steps[i] > 0 ? x.slice(axes[i], starts[i], ends[i], steps[i])
                     : flip(x, axes[i]).slice(axes[i], -1 - starts[i], -1 - ends[i], -steps[i]);
  }
  return x;
}

Tensors parts(Node& n) {
  const std::int64_t axis = n.integer("axis", 0);
  const Integers lengths = n.list("split", 1);
  return lengths.empty() ? chunk(n[0], n.integer("num_outputs", std::ssize(n.outputs)), axis)
                         : split(n[0], lengths, axis);
}

Tensor padded(Node& n) {
  const std::map<std::string, PadMode> modes = {
      {"constant", PadMode::constant}, {"reflect", PadMode::reflect}, {"edge", PadMode::replicate}};
  const std::string mode = n.text("mode", "constant");
  if (!modes.contains(mode)) n.lacks("mode " + mode);
  const Integers pads = n.list("pads", 1);
  const Integers axes = n.list("axes", 3, up_to(n[0].shape().size()));
  Integers padding(2 * n[0].shape().size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t pair = 2 * (n[0].dim() - 1 - from_front(axes[i], n[0].dim()));
    padding[pair] = pads[i];
    padding[pair + 1] = pads[i + axes.size()];
  }
  return pad(n[0], padding,
             {modes.at(mode), n[2].defined() ? n[2].item<double>() : n.real("value", 0)});
}

Tensor triangle(Node& n) {
  const std::int64_t k = n[1].defined() ? n[1].item<std::int64_t>() : 0;
  return n.integer("upper", 1) != 0 ? triu(n[0], k) : tril(n[0], k);
}

Tensor slices(Node& n) {
  const std::int64_t axis = from_front(n.integer("axis", 0), n[0].dim());
  if (axis == 0 && n[0].dim() == 2) return embedding(n[1], n[0]);
  Integers shape(n[0].shape().begin(), n[0].shape().end());
  shape.insert(shape.erase(shape.begin() + axis), n[1].shape().begin(), n[1].shape().end());
  return index_select(n[0], axis, n[1].flatten()).reshape(shape);
}

Tensor scattered(Node& n) {
  const std::string reduction = n.text("reduction", "none");
  if (reduction != "none" && reduction != "add") n.lacks("reduction " + reduction);
  const std::int64_t axis = n.integer("axis", 0);
  return reduction == "add" ? scatter_add(n[0], axis, n[1], n[2]) : scatter(n[0], axis, n[1], n[2]);
}

Tensor compressed(Node& n) {
  if (n.attributes.contains("axis"))
    return index_select(n[0], n.integer("axis", 0), nonzero(n[1]).flatten());
  return masked_select(n[0].flatten().slice(0, 0, n[1].numel()), n[1]);
}

Tensor marked(Node& n) {
  if (any(n[0] < 0).item<bool>()) throw Excluded("difference Negative values in an index tensor");
  Integers order = up_to(n[0].shape().size());
  order.insert(order.begin() + from_front(n.integer("axis", -1), n[0].dim() + 1), n[0].dim());
  const Tensor hot = one_hot(n[0].to(DType::int64), n[1].item<std::int64_t>()).permute(order);
  return where(hot != 0, n[2].select(0, 1), n[2].select(0, 0));
}

}  // namespace

Translations shape_ops() {
  // clang-format off
  return {
    OP("Identity", n[0]), OP("Cast", cast(n, dtype_numbered(n.integer("to", 1)))), OP("CastLike", cast(n, n[1].dtype())),
    OP("Constant", constant(n)), OP("ConstantOfShape", filled(n)), OP("Range", range(n)), OP("EyeLike", eye_like(n)),
    OP("Shape", sizes(n)), OP("Size", full({}, n[0].numel(), {.device = n.device})),
    OP("Reshape", reshaped(n)), OP("Flatten", flattened(n)), OP("Squeeze", squeezed(n, false)), OP("Unsqueeze", squeezed(n, true)),
    OP("Transpose", transposed(n)), OP("Expand", expanded(n)), OP("Tile", repeat(n[0], integers(n[1]))),
    OP("Slice", sliced(n)), OP("Concat", cat(n.inputs, n.integer("axis", 0))), {"Split", parts},
    OP("Pad", padded(n)), OP("Trilu", triangle(n)),
    OP("Gather", slices(n)), OP("GatherElements", gather(n[0], n.integer("axis", 0), n[1])),
    OP("Scatter", scattered(n)), OP("ScatterElements", scattered(n)),
    OP("Compress", compressed(n)), OP("NonZero", nonzero(n[0]).transpose(0, 1)), OP("OneHot", marked(n)),
  };
  // clang-format on
}

}  // namespace onnx
