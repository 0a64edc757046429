// Reading a slice, and writing one. Each is the other's gradient, and costs only as much as the
// slice, so that filling a buffer step by step is linear.

#include <algorithm>

#include "ops/moves/gathering.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool {

using namespace detail;

namespace {

/// `count` positions of a tensor.
struct Part {
  [[nodiscard]] Tensor of(const Tensor& t) const {
    return narrowed(t, slice.dim, slice.start, count, slice.step);
  }
  /// The same in a batch.
  [[nodiscard]] Part shifted() const {
    const Dims order =
        slice.order.empty() ? Dims() : with_inserted(Batch::shifted(slice.order), 0, 0);
    return {{slice.dim + 1, slice.start, slice.step, order}, count};
  }
  [[nodiscard]] Attributes attributes() const {
    return named("dim", slice.dim, "start", slice.start, "step", slice.step);
  }

  Slice slice;
  std::int64_t count;
};

struct Narrow {
  enum class Result : std::uint8_t { view, without_dim, copy };

  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    const std::int64_t dim = part.slice.dim;
    const Tensor view = as == Result::without_dim
                            ? view_of(x, without(x.shape(), dim), without(x.strides(), dim),
                                      part.slice.start * x.strides()[dim])
                            : part.of(x);
    if (as == Result::copy) return copy_of(view);
    // A slice of a tensor that is being filled in place must not hold its buffer.
    return TensorAccess::view(view)->storage->is_patched ? set_apart(view) : view;
  }
  void vjp(Step& step) const {
    const Tensor& g = step.gradient;
    step.give(0, part.slice, as == Result::without_dim ? g.unsqueeze(part.slice.dim) : g);
  }
  Tensors batch(Batch& batch) const { return batch.apply(Narrow{part.shifted(), as}); }
  [[nodiscard]] Attributes attributes() const { return part.attributes(); }

  Part part;
  Result as = Result::view;
};

/// Replaces a part of the first input by the second, or adds that to it.
struct Patch {
  Tensor run(const Op& op) const {
    Tensor out = op.is_spare(0) ? op.take(0) : copy_of(op[0]);
    const Tensor window = part.of(out);
    if (adds) {
      add_into(window, op[1]);
    } else {
      launch(kernel::Copy{op[1], window});
      mark_patched(out);
    }
    return out;
  }
  void vjp(Step& step) const {
    // With a copy of the part, and in this order, the gradient too is changed in place.
    Tensor& g = step.gradient;
    if (step.wants(1)) {
      const Op op("slice", Location::unknown(), {{"input", g}});
      step.give(1, op.apply(Narrow{part, Narrow::Result::copy}));
    }
    if (!step.wants(0)) return;
    if (!adds) {
      const Shape shape = with_size(g.shape(), part.slice.dim, part.count);
      const Tensor nothing = zeros(shape, {g.dtype(), g.device()});
      g = patched("slice_scatter", std::move(g), nothing);
    }
    step.give(0, std::move(g));
  }
  Tensors batch(Batch& batch) const {
    batch.repeat_all();
    return batch.apply(Patch{part.shifted(), adds});
  }
  [[nodiscard]] Attributes attributes() const {
    Attributes all = part.attributes();
    add_attribute(all, "adds", adds);
    return all;
  }

  Tensor patched(const char* name, const TensorArg& input, const Tensor& src) const {
    return Op(name, Location::unknown(), {{"input", input}, {"src", src}}).apply(*this);
  }

  Part part;
  bool adds;
};

/// What a gradient needs to lie as its tensor does.
Dims order_for_gradient(const Op& op) { return op.is_recorded() ? memory_order(op[0]) : Dims(); }

/// Python's `start:end:step` of the first argument.
Part checked_part(const Op& op, std::int64_t dim, std::int64_t start,
                  std::optional<std::int64_t> end, std::int64_t step) {
  const Tensor& input = op[0];
  dim = resolve_dim(dim, input.dim(), input);
  if (step <= 0) {
    fail<ValueError>(fmt::format("step is {}, but must be positive", step),
                     {.tensors = {{"input", input}}, .fix = "to reverse a dim, use flip"});
  }
  const std::int64_t size = input.shape()[dim];
  const auto clamped = [size](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + size : bound, 0, size);
  };
  const std::int64_t length = clamped(end.value_or(size)) - clamped(start);
  return {{dim, clamped(start), step, order_for_gradient(op)},
          length <= 0 ? 0 : ((length - 1) / step) + 1};
}

}  // namespace

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::optional<std::int64_t> end,
                     std::int64_t step, Location where) const {
  const Op op("slice", where, {{"input", *this}});
  return op.whole(op.apply(Narrow{checked_part(op, dim, start, end, step)}), "dim", dim, "start",
                  start, "end", end, "step", step);
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index, Location where) const {
  const Op op("select", where, {{"input", *this}});
  dim = resolve_dim(dim, this->dim(), *this);
  const std::int64_t size = shape()[dim];
  if (index < -size || index >= size) {
    op.fail<ValueError>(
        fmt::format("index {} is out of range for dim {}, of size {}", index, dim, size));
  }
  const Slice slice = {dim, index < 0 ? index + size : index, 1, order_for_gradient(op)};
  return op.whole(op.apply(Narrow{{slice, 1}, Narrow::Result::without_dim}), "dim", dim, "index",
                  index);
}

Tensor slice_scatter(const TensorArg& input, const Tensor& src, std::int64_t dim,
                     std::int64_t start, std::optional<std::int64_t> end, std::int64_t step) {
  const Op op("slice_scatter", input.where, {{"input", input}, {"src", src}});
  const Tensor& base = *input.tensor;
  if (const DType dtype = scattered_dtype(op, base, {"src", src}); dtype != base.dtype())
    return slice_scatter(base.to(dtype), src.to(dtype), dim, start, end, step);
  const Part part = checked_part(op, dim, start, end, step);
  const Shape wanted = with_size(base.shape(), part.slice.dim, part.count);
  if (src.shape() != wanted)
    op.fail<ShapeError>(fmt::format("src is {}, but the slice is {}", src.shape(), wanted));
  return op.apply(Patch{part, false});
}

Tensor detail::add_to_slice(Tensor total, const Slice& slice, const Tensor& part) {
  return Patch{{slice, part.shape()[slice.dim]}, true}.patched("add_to_slice", std::move(total),
                                                               part);
}

}  // namespace spool
