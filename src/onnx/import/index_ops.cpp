// ONNX's ops that take positions. Unlike Spool's, a negative one counts from the end.

#include "onnx/import/node.hpp"
#include "spool/detail/components.hpp"

namespace spool::detail {
namespace {

Tensor from_start(const Tensor& index, std::int64_t size) {
  return where(index < 0, index + size, index);
}

Integers sizes_of(const Tensor& t, std::int64_t first, std::int64_t end) {
  const Shape shape = t.shape();
  return {shape.begin() + first, shape.begin() + end};
}

Integers joined(Integers a, const Integers& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Tensor slices(OnnxNode& n) {
  const std::int64_t axis = n.axis(0);
  if (n.is_number(1)) return n.peek(0).select(axis, n.number(1).to<std::int64_t>());
  const Tensor& x = n[0];
  const Tensor index = from_start(n[1], x.size(axis));
  if (axis == 0 && x.dim() == 2) return embedding(index, x);
  const Integers front = joined(sizes_of(x, 0, axis), sizes_of(index, 0, index.dim()));
  return index_select(x, axis, index.flatten())
      .reshape(joined(front, sizes_of(x, axis + 1, x.dim())));
}

Tensor elements(OnnxNode& n) {
  return gather(n[0], n.axis(0), from_start(n[1], n[0].size(n.axis(0))));
}

Tensor scattered_by(const OnnxNode& n, const Tensor& x, std::int64_t dim, const Tensor& index,
                    const Tensor& values) {
  return n.text("reduction", "none") == "add" ? scatter_add(x, dim, index, values)
                                              : scatter(x, dim, index, values);
}

Tensor scattered_elements(OnnxNode& n) {
  return scattered_by(n, n[0], n.axis(0), from_start(n[1], n[0].size(n.axis(0))), n[2]);
}

/// The first dims of `x`, as far as the last dim of an index reaches, seen as one.
struct Rows {
  Rows(OnnxNode& n, std::int64_t batch_dims) {
    const Tensor& x = n[0];
    const Tensor& index = n[1];
    n.require(batch_dims >= 0 && batch_dims < index.dim() && batch_dims + index.size(-1) <= x.dim(),
              "indices");
    const std::int64_t end = batch_dims + index.size(-1);
    std::int64_t count = checked_numel(sizes_of(x, 0, batch_dims));
    Integers leading = sizes_of(x, 0, batch_dims);
    leading.resize(index.dim() - 1, 1);
    places = arange(count, {.device = n.device})
                 .reshape(leading)
                 .expand(sizes_of(index, 0, index.dim() - 1));
    for (std::int64_t d = batch_dims; d < end; ++d) {
      const Tensor at = from_start(index.select(-1, d - batch_dims), x.size(d));
      // One that is out of range must not pass for a place in another row.
      places = where(places < 0 || at < 0 || at >= x.size(d), -1, (places * x.size(d)) + at);
      count *= x.size(d);
    }
    tail = sizes_of(x, end, x.dim());
    table = x.reshape({count, checked_numel(tail)});
  }

  Tensor table;
  Tensor places;
  Integers tail;
};

Tensor gathered_rows(OnnxNode& n) {
  const Rows rows(n, n.integer("batch_dims", 0));
  return index_select(rows.table, 0, rows.places.flatten())
      .reshape(joined(sizes_of(rows.places, 0, rows.places.dim()), rows.tail));
}

Tensor scattered_rows(OnnxNode& n) {
  const Rows rows(n, 0);
  const Shape shape = {rows.places.numel(), rows.table.size(1)};
  const Tensor index = rows.places.reshape({shape[0], 1}).expand(shape);
  return scattered_by(n, rows.table, 0, index, n[2].reshape(shape)).reshape(n[0].shape());
}

Tensor compressed(OnnxNode& n) {
  const Tensor places = nonzero(n[1]).flatten();
  return n.attribute("axis") != nullptr ? index_select(n[0], n.axis(0), places)
                                        : index_select(n[0].flatten(), 0, places);
}

Tensor marked(OnnxNode& n) {
  const auto depth = n.number(1).to<std::int64_t>();
  const std::int64_t axis = from_front(n.integer("axis", -1), n[0].dim() + 1);
  Integers along(n[0].dim() + 1, 1);
  along[axis] = depth;
  const Tensor classes = arange(depth, {.device = n.device}).reshape(along);
  const Tensor is_hot = from_start(n[0].to(DType::int64), depth).unsqueeze(axis) == classes;
  return where(is_hot, n[2].select(0, 1), n[2].select(0, 0));
}

}  // namespace

Operators index_operators() {
  return {
      SPOOL_ONNX_OP("Gather", 2, "axis", slices(n)),
      SPOOL_ONNX_OP("GatherElements", 2, "axis", elements(n)),
      SPOOL_ONNX_OP("GatherND", 2, "batch_dims", gathered_rows(n)),
      SPOOL_ONNX_OP("Scatter", 3, "axis", scattered_elements(n)),
      SPOOL_ONNX_OP("ScatterElements", 3, "axis reduction=none|add", scattered_elements(n)),
      SPOOL_ONNX_OP("ScatterND", 3, "reduction=none|add", scattered_rows(n)),
      SPOOL_ONNX_OP("Compress", 2, "axis", compressed(n)),
      SPOOL_ONNX_OP("NonZero", 1, "", nonzero(n[0]).transpose(0, 1)),
      SPOOL_ONNX_OP("OneHot", 3, "axis #0 #1 #2", marked(n)),
  };
}

}  // namespace spool::detail
