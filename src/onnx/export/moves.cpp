// The nodes that move values about, convert them, or draw them.

#include <algorithm>
#include <cmath>

#include "onnx/export/site.hpp"

namespace spool::detail {
namespace {

Series steady_series(const Site& s, double value) {
  return s.series([&](const OutlineNode& /*node*/) { return value; });
}

bool keeps_shape(const Site& s) {
  bool keeps = s.rank() == s.rank(0);
  for (std::int64_t d = 0; keeps && d < s.rank(); ++d)
    keeps = s.sizes(Site::output, d) == s.sizes(0, d);
  return keeps;
}

/// Most shapes need no arithmetic: 0 copies a size, and -1 takes what is left.
Wire write_reshape(const Site& s) {
  if (keeps_shape(s)) return s[0];
  std::vector<Series> shape;
  for (std::int64_t d = 0; d < s.rank(); ++d) {
    shape.push_back(s.sizes(Site::output, d));
    if (std::ranges::count(shape[d], 0) > 0)
      return s.b.op("Reshape", {s[0], s.shape()}, {{"allowzero", 1}});
  }
  bool has_rest = false;
  for (std::int64_t d = s.rank(); d-- > 0;) {
    if (is_steady(shape[d])) continue;
    const bool is_copied = d < s.rank(0) && shape[d] == s.sizes(0, d);
    if (is_copied || !has_rest) shape[d] = steady_series(s, is_copied ? 0 : -1);
    has_rest = has_rest || !is_copied;
  }
  return s.b.op("Reshape", {s[0], s.fitted(shape)});
}

Wire write_expand(const Site& s) {
  if (keeps_shape(s)) return s[0];
  std::vector<Series> shape;
  for (std::int64_t d = -s.rank(); d < 0; ++d) {
    const Series sizes = s.sizes(Site::output, d);
    shape.push_back(-d <= s.rank(0) && sizes == s.sizes(0, d) ? steady_series(s, 1) : sizes);
  }
  return s.b.op("Expand", {s[0], s.fitted(shape)});
}

Wire write_transpose(const Site& s) {
  Integers order = up_to(s.rank());
  const Integers dims = s.integers("dims");
  if (!order.empty()) std::swap(order.at(dims[0]), order.at(dims[1]));
  return permuted(s[0], order);
}

Wire slice_of(const Wire& x, std::int64_t dim, const Wire& start, const Wire& end,
              const Wire& step) {
  Builder& b = *x.builder;
  return b.op("Slice", {x, start, end, b.list({dim}), step});
}

/// An attribute as a vector of one.
Wire bound(const Site& s, const char* name) {
  if (s.attribute(name) == nullptr) return s.b.list({INT64_MAX});
  if (!is_steady(s.varying(name)[0])) return s.fitted(s.varying(name));
  return s.b.list({s.attribute(name)->numbers[0].to<std::int64_t>()});
}

/// The positions that a `Narrow` or a `Patch` covers.
Wire covered(const Site& s, const Wire& count) {
  return (counting_to(count) * s.scalar("step", DType::int64)) + s.scalar("start", DType::int64);
}

Wire write_narrow(const Site& s) {
  const std::int64_t dim = s.integer("dim");
  const Wire places = s.rank() < s.rank(0) ? s.scalar("start", DType::int64)
                                           : covered(s, s.fitted(s.sizes(Site::output, dim)));
  return s.b.op("Gather", {s[0], places}, {{"axis", dim}});
}

Wire scattered_onto(const Site& s, const Wire& base, const Wire& index) {
  const Wire values = s.wide(1).to(base.dtype);
  return s.b.op(
      "ScatterElements", {base, index, values},
      {{"axis", s.integer("dim")}, {"reduction", s.integer("adds") != 0 ? "add" : "none"}});
}

Wire write_patch(const Site& s) {
  const std::int64_t dim = s.integer("dim");
  const Wire places = lying_along(covered(s, size_along(s[1], dim)), dim, s.rank());
  return scattered_onto(s, s.wide(0),
                        s.b.op("Expand", {places, s.b.op("Shape", {s[1]}, {}, DType::int64)}));
}

Wire write_scatter(const Site& s) {
  const Wire base =
      s.has(0) ? s.wide(0)
               : s.b.op("Expand", {s.b.number(0, widened_for_onnx(s.node.dtype)), s.shape()});
  return scattered_onto(s, base, s.as(2, DType::int64));
}

Wire write_cat(const Site& s) {
  Wires parts;
  for (std::size_t i = 0; i < s.node.inputs.size(); ++i)
    parts.push_back(s.as(i, s.node.dtype == DType::bfloat16 ? DType::float32 : s.node.dtype));
  return s.b.op("Concat", parts, {{"axis", s.integer("dim")}});
}

Wire write_pad(const Site& s) {
  const std::string mode = s.attribute("") == nullptr ? "constant" : s.word();
  const std::vector<Series> padding = s.varying("padding");
  std::vector<Series> grown(2 * s.rank(), steady_series(s, 0));
  for (std::size_t i = 0; i < padding.size(); ++i)
    grown[(s.rank() * (1 + (i % 2))) - 1 - (i / 2)] = padding[i];
  if (padding.empty()) return s[0];
  const Wire x = s.wide(0);
  const Wire pads = s.fitted(grown);
  if (mode == "constant") return s.b.op("Pad", {x, pads, s.scalar("value", x.dtype)});
  const Settings settings = {{"mode", mode == "reflect" ? "reflect" : "edge"}};
  const bool crops =
      std::ranges::any_of(padding, [](const Series& each) { return std::ranges::min(each) < 0; });
  if (!crops) return s.b.op("Pad", {x, pads}, settings);
  // Spool pads first, so the mirror sees what is then cut off.
  return s.b.op("Pad",
                {s.b.op("Pad", {x, combined("Max", pads, 0)}, settings), combined("Min", pads, 0)});
}

Wire write_flip(const Site& s) {
  const Integers dims = s.integers("dims");
  if (dims.empty() || s.rank() == 0) return s[0];
  const Wire back = s.b.list(Integers(dims.size(), -1));
  return s.b.op("Slice",
                {s[0], back, s.b.list(Integers(dims.size(), INT64_MIN)), s.b.list(dims), back});
}

Wire write_roll(const Site& s) {
  Wire x = s[0];
  const Integers dims = s.integers("dims");
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const Wire size = size_along(x, dims[i]);
    const Wire places = combined("Mod", counting_to(size) - s.fitted(s.varying("shifts")[i]),
                                 combined("Max", size, 1));
    x = s.b.op("Gather", {x, places}, {{"axis", dims[i]}});
  }
  return x;
}

Wire write_diagonal(const Site& s) {
  const Wire x = permuted(s[0], s.integers("order"));
  const Wire offset = s.scalar("offset", DType::int64);
  const Wire row = combined("Max", 0 - offset, 0);
  const Wire column = combined("Max", offset, 0);
  const Wire columns = size_along(x, -1);
  const Wire steps = counting_to(combined("Min", size_along(x, -2) - row, columns - column));
  const Wire leading = s.b.op("Shape", {x}, {{"end", -2}}, DType::int64);
  const Wire flat =
      s.b.op("Concat", {leading, joined(s.b, {size_along(x, -2) * columns})}, {{"axis", 0}});
  return s.b.op("Gather",
                {s.b.op("Reshape", {x, flat}, {{"allowzero", 1}}),
                 ((steps + row) * columns) + steps + column},
                {{"axis", -1}});
}

Wire write_index_select(const Site& s) {
  const Wire index = s.as(1, DType::int64);
  return s.b.op("Gather", {s[0], s.rank(1) == 0 ? with_dims_at(index, {0}) : index},
                {{"axis", s.integer("dim")}});
}

Wire write_sort(const Site& s) {
  const std::int64_t dim = s.integer("dim");
  Wire keys = s.wide(0);
  if (keys.dtype == DType::float32) {  // In a wider type, there is room for NaN above infinity.
    keys = pick(is_nan(keys), HUGE_VAL, combined("Min", keys.to(DType::float64), 1e300));
  } else if (keys.dtype == DType::float64) {
    keys = pick(is_nan(keys), HUGE_VAL, keys);
  }
  const Wire count = s.fitted(std::vector<Series>{s.sizes(Site::output, dim)});
  return s.b.op_of_many("TopK", {keys, count},
                        {{"axis", dim}, {"largest", s.integer("descending")}},
                        {keys.dtype, DType::int64})[1];
}

Wire write_random(const Site& s) {
  const DType dtype =
      s.node.dtype == DType::float64 || s.word() == "integer" ? DType::float64 : DType::float32;
  const Wire like = s.b.op("Expand", {s.b.number(0, dtype), s.shape()});
  Wire drawn = mapped(s.word() == "normal" ? "RandomNormalLike" : "RandomUniformLike", like);
  if (s.word() != "integer") return drawn;
  const Wire range = s.scalar("range", dtype);
  return combined("Min", mapped("Floor", drawn * range), range - 1) + s.scalar("low", dtype);
}

}  // namespace

Writers move_writers() {
  // clang-format off
  return {
    SPOOL_ONNX_WRITER("Convert", s.as(0, s.node.dtype)),
    SPOOL_ONNX_WRITER("Reshape", write_reshape(s)),
    SPOOL_ONNX_WRITER("Expand", write_expand(s)),
    SPOOL_ONNX_WRITER("Permute", permuted(s[0], s.integers("dims"))),
    SPOOL_ONNX_WRITER("Transpose", write_transpose(s)),
    SPOOL_ONNX_WRITER("slice", slice_of(s[0], s.integer("dim"), bound(s, "start"), bound(s, "end"), bound(s, "step"))),
    SPOOL_ONNX_WRITER("select", s.b.op("Gather", {s[0], s.scalar("index", DType::int64)}, {{"axis", s.integer("dim")}})),
    SPOOL_ONNX_WRITER("Narrow", write_narrow(s)),
    SPOOL_ONNX_WRITER("Patch", write_patch(s)),
    SPOOL_ONNX_WRITER("Gather", s.b.op("GatherElements", {s[0], s.as(1, DType::int64)}, {{"axis", s.integer("dim")}})),
    SPOOL_ONNX_WRITER("Scatter", write_scatter(s)),
    SPOOL_ONNX_WRITER("index_select", write_index_select(s)),
    SPOOL_ONNX_WRITER("embedding", s.b.op("Gather", {s[1], s.as(0, DType::int64)})),
    SPOOL_ONNX_WRITER("Cat", write_cat(s)),
    SPOOL_ONNX_WRITER("Pad", write_pad(s)),
    SPOOL_ONNX_WRITER("pad", write_pad(s)),
    SPOOL_ONNX_WRITER("Flip", write_flip(s)),
    SPOOL_ONNX_WRITER("diagonal", write_diagonal(s)),
    SPOOL_ONNX_WRITER("roll", write_roll(s)),
    SPOOL_ONNX_WRITER("Sort", write_sort(s)),
    SPOOL_ONNX_WRITER("Random", write_random(s)),
  };
  // clang-format on
}

}  // namespace spool::detail
