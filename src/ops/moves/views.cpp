// Tensor's conversions and views.

#include <algorithm>

#include "ops/moves/slicing.hpp"
#include "ops/op.hpp"

namespace spool {

using namespace detail;

namespace {

/// Also the rule of a broadcast and of a change of dtype, which the sweep undoes itself.
constexpr auto unchanged = [](Tensor g) { return g; };

/// A bound of a slice, counted from the front and within the dim.
std::int64_t clamped(std::int64_t bound, std::int64_t size) {
  return std::clamp<std::int64_t>(bound < 0 ? bound + size : bound, 0, size);
}

/// `shape` with any -1 worked out.
Shape resolve_shape(const Op& op, const Tensor& input, const Shape& shape) {
  Shape resolved = shape;
  std::int64_t* const unknown = std::ranges::find(resolved, -1);
  if (unknown != resolved.end()) {
    *unknown = 1;
    if (std::ranges::min(resolved) < 0)
      op.fail<ShapeError>(
          fmt::format("shape {} may have one -1, and no other negative size", shape));
    const std::int64_t known = checked_numel(resolved);
    if (known == 0) op.fail<ShapeError>(fmt::format("the -1 in shape {} could be any size", shape));
    *unknown = input.numel() / known;
  }
  if (checked_numel(resolved) != input.numel()) {
    op.fail<ShapeError>(
        fmt::format("input's {} elements do not fit shape {}", input.numel(), shape));
  }
  return resolved;
}

Tensor reshaped(const Op& op, const Tensor& input, const Shape& shape) {
  const std::optional<Shape> strides = reshaped_strides(input, shape);
  Tensor out = strides ? view_of(input, shape, *strides)
                       : view_of(packed(input, row_major(input.shape().size()), input.dtype()),
                                 shape, strides_for(shape, row_major(shape.size())));
  return op.record(out,
                   rule([before = input.shape()](const Tensor& g) { return g.reshape(before); }));
}

/// A slice of a tensor that is being filled in place must not hold its buffer.
Tensor as_part(const Tensor& view) {
  return TensorAccess::view(view)->storage->is_patched ? set_apart(view) : view;
}

Tensor permuted(const Op& op, const Tensor& input, const Dims& dims) {
  Shape shape;
  Shape strides;
  Dims inverse = dims;
  for (const std::int64_t dim : dims) {
    inverse[dim] = std::ssize(shape);
    shape.push_back(input.shape()[dim]);
    strides.push_back(input.strides()[dim]);
  }
  Tensor out = view_of(input, shape, strides);
  return op.record(out, rule([inverse](const Tensor& g) { return g.permute(inverse); }));
}

}  // namespace

Tensor detail::sliced(const Tensor& input, std::int64_t dim, std::int64_t start,
                      std::optional<std::int64_t> end, std::int64_t step) {
  dim = resolve_dim(dim, input.dim(), input);
  if (step <= 0) {
    fail<ValueError>(fmt::format("step is {}, but must be positive", step),
                     {.tensors = {{"input", input}}, .fix = "to reverse a dim, use flip"});
  }
  const std::int64_t size = input.shape()[dim];
  const std::int64_t length = clamped(end.value_or(size), size) - clamped(start, size);
  return narrowed(input, dim, clamped(start, size), length <= 0 ? 0 : ((length - 1) / step) + 1,
                  step);
}

Tensor detail::add_to_slice(Tensor total, const Slice& slice, const Tensor& part) {
  const Op op("add_to_slice", Location::unknown(), {{"input", total}, {"src", part}});
  const std::int64_t count = part.shape()[slice.dim];
  Tensor out = is_exclusive(total) ? total.detach() : copy_of(total);
  const Tensor window = narrowed(out, slice.dim, slice.start, count, slice.step);
  launch(kernel::Map{formula::Add(), out.dtype(),
                     std::array<Input, 2>{{{&window, {}}, {&part, {}}}}, window});
  return op.record_jointly(out, {}, [slice, count](Step& step) {
    const std::int64_t end =
        count == 0 ? slice.start : slice.start + ((count - 1) * slice.step) + 1;
    if (step.wants(1))
      step.give(1, copy_of_slice(step.gradient, slice.dim, slice.start, end, slice.step));
    if (step.wants(0)) step.give(0, std::move(step.gradient));
  });
}

Tensor detail::copy_of_slice(const Tensor& input, std::int64_t dim, std::int64_t start,
                             std::optional<std::int64_t> end, std::int64_t step) {
  const Tensor view = input.slice(dim, start, end, step);
  Tensor copy = copy_of(view);
  TensorAccess::set_identity(copy, identity_of(view));
  return copy;
}

Dims detail::resolve_dims(const Dims& dims, const Tensor& input) {
  Dims resolved;
  for (const std::int64_t given : dims) {
    const std::int64_t dim = resolve_dim(given, input.dim(), input);
    if (std::ranges::find(resolved, dim) != resolved.end()) {
      fail<ShapeError>(fmt::format("dims {} name dim {} twice", dims, dim),
                       {.tensors = {{"input", input}}});
    }
    resolved.push_back(dim);
  }
  return resolved;
}

const Dims& detail::listed_dims(const DimsOrAll& dims, const Tensor& input) {
  if (dims.given().empty() && !dims.is_all() && input.dim() > 0) {
    fail<ValueError>("the list of dims is empty, which could mean none of them or all",
                     {.tensors = {{"input", input}},
                      .fix = "for all, leave it out or write {}; for none, skip the call"});
  }
  return dims.given();
}

Tensor Tensor::to(Device device, Location where) const {
  const Op op("to", where, {{"input", *this}});
  if (device == op.device()) return *this;
  Tensor out = transferred(*this, device);
  return op.record(out, rule([home = op.device()](const Tensor& g) { return g.to(home); }));
}

Tensor Tensor::to(DType dtype, Location where) const {
  const Op op("to", where, {{"input", *this}});
  if (dtype == this->dtype()) return *this;
  Tensor out = packed(*this, memory_order(*this), dtype);
  return op.record(out, rule(unchanged));
}

Tensor Tensor::detach(Location where) const {
  if (!defined()) refuse_undefined("detach", where);
  Tensor out = TensorAccess::make(view_);
  // Inside a custom op's backward, the op's outputs are known by their views.
  return identity_of(out).run == 0 ? out : view_of(out, shape(), strides());
}

Tensor Tensor::contiguous(Location where) const {
  const Op op("contiguous", where, {{"input", *this}});
  if (is_contiguous()) return *this;
  Tensor out = packed(*this, row_major(shape().size()), dtype());
  return op.record(out, rule(unchanged));
}

Tensor Tensor::reshape(const Shape& shape, Location where) const {
  const Op op("reshape", where, {{"input", *this}});
  return shape == this->shape() ? *this : reshaped(op, *this, resolve_shape(op, *this, shape));
}

Tensor Tensor::expand(const Shape& shape, Location where) const {
  const Op op("expand", where, {{"input", *this}});
  Shape resolved = shape;
  bool fits = std::ssize(shape) >= dim();
  for (std::int64_t back = 1; fits && back <= dim(); ++back) {
    const std::int64_t own = this->shape()[-back];
    if (shape[-back] == -1) resolved[-back] = own;
    fits = own == 1 || own == resolved[-back];
  }
  if (!fits) {
    op.fail<ShapeError>(fmt::format("{} does not expand to {}", this->shape(), shape),
                        "only dims of size 1 can grow, and new dims go in front");
  }
  Tensor out = view_of(*this, resolved, broadcast_strides(*this, resolved));
  return op.record(out, rule(unchanged));
}

Tensor Tensor::permute(const Dims& dims, Location where) const {
  const Op op("permute", where, {{"input", *this}});
  if (std::ssize(dims) != dim())
    op.fail<ShapeError>(fmt::format("dims {} must name each of input's {} dims", dims, dim()));
  return permuted(op, *this, resolve_dims(dims, *this));
}

Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1, Location where) const {
  const Op op("transpose", where, {{"input", *this}});
  Dims dims = row_major(shape().size());
  std::swap(dims[resolve_dim(dim0, dim(), *this)], dims[resolve_dim(dim1, dim(), *this)]);
  return permuted(op, *this, dims);
}

Tensor Tensor::squeeze(std::int64_t dim, Location where) const {
  const Op op("squeeze", where, {{"input", *this}});
  dim = resolve_dim(dim, std::max<std::int64_t>(this->dim(), 1), *this);
  return this->dim() == 0 || shape()[dim] != 1 ? *this : reshaped(op, *this, without(shape(), dim));
}

Tensor Tensor::unsqueeze(std::int64_t dim, Location where) const {
  const Op op("unsqueeze", where, {{"input", *this}});
  return reshaped(op, *this, with_inserted(shape(), resolve_dim(dim, this->dim() + 1, *this), 1));
}

Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim, Location where) const {
  const Op op("flatten", where, {{"input", *this}});
  const Shape sizes = dim() == 0 ? Shape(1) : shape();
  const std::int64_t first = resolve_dim(start_dim, std::ssize(sizes), *this);
  const std::int64_t last = resolve_dim(end_dim, std::ssize(sizes), *this);
  if (first > last)
    op.fail<ShapeError>(fmt::format("start_dim {} comes after end_dim {}", start_dim, end_dim));
  Shape merged;
  for (std::int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (d <= first || d > last) merged.push_back(1);
    merged[-1] *= sizes[d];
  }
  return reshaped(op, *this, merged);
}

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::optional<std::int64_t> end,
                     std::int64_t step, Location where) const {
  const Op op("slice", where, {{"input", *this}});
  Tensor out = as_part(sliced(*this, dim, start, end, step));
  const Slice slice = {resolve_dim(dim, this->dim(), *this), clamped(start, shape()[dim]), step,
                       op.is_recorded() ? memory_order(*this) : Dims()};
  return op.record_jointly(out, {}, [slice](Step& step) { step.give(0, slice, step.gradient); });
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index, Location where) const {
  const Op op("select", where, {{"input", *this}});
  dim = resolve_dim(dim, this->dim(), *this);
  const std::int64_t size = shape()[dim];
  if (index < -size || index >= size) {
    op.fail<ValueError>(
        fmt::format("index {} is out of range for dim {}, of size {}", index, dim, size));
  }
  if (index < 0) index += size;
  Tensor out = as_part(
      view_of(*this, without(shape(), dim), without(strides(), dim), index * strides()[dim]));
  return op.record_jointly(
      out, {},
      [slice = Slice{dim, index, 1, op.is_recorded() ? memory_order(*this) : Dims()}](Step& step) {
        step.give(0, slice, step.gradient.unsqueeze(slice.dim));
      });
}

}  // namespace spool
