// Tensor's conversions and views.

#include <algorithm>

#include "core/deferred.hpp"
#include "core/derived.hpp"
#include "ops/moves/dims.hpp"
#include "ops/primitive.hpp"

namespace spool {

using namespace detail;

namespace {

struct Reshape {
  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    if (const std::optional<Shape> strides = reshaped_strides(x, shape))
      return view_of(x, shape, *strides);
    return view_of(packed(x, row_major(x.shape().size()), x.dtype()), shape,
                   strides_for(shape, row_major(shape.size())));
  }
  static void vjp(Step& step) { step.give(0, step.gradient.reshape(step.shape_of(0))); }
  Tensors batch(Batch& batch) const { return batch.apply(Reshape{batch.batched(shape)}); }

  Shape shape;
};

struct Expand {
  Tensor run(const Op& op) const { return view_of(op[0], shape, broadcast_strides(op[0], shape)); }
  static constexpr auto vjp = pass_through;
  Tensors batch(Batch& batch) const {
    batch.align(shape.size());
    return batch.apply(Expand{batch.batched(shape)});
  }

  Shape shape;
};

struct Permute {
  Tensor run(const Op& op) const {
    Shape shape;
    Shape strides;
    for (const std::int64_t dim : dims) {
      shape.push_back(op[0].shape()[dim]);
      strides.push_back(op[0].strides()[dim]);
    }
    return view_of(op[0], shape, strides);
  }
  void vjp(Step& step) const {
    Dims inverse = dims;
    for (std::int64_t d = 0; d < std::ssize(dims); ++d) inverse[dims[d]] = d;
    step.give(0, step.gradient.permute(inverse));
  }
  Tensors batch(Batch& batch) const {
    return batch.apply(Permute{with_inserted(Batch::shifted(dims), 0, 0)});
  }
  [[nodiscard]] Attributes attributes() const { return named("dims", dims); }

  Dims dims;
};

/// It is a `Permute` that a tape can hold with no allocation.
struct Transpose {
  Tensor run(const Op& op) const {
    Shape shape = op[0].shape();
    Shape strides = op[0].strides();
    std::swap(shape[first], shape[second]);
    std::swap(strides[first], strides[second]);
    return view_of(op[0], shape, strides);
  }
  void vjp(Step& step) const { step.give(0, step.gradient.transpose(first, second)); }
  Tensors batch(Batch& batch) const { return batch.apply(Transpose{first + 1, second + 1}); }
  [[nodiscard]] Attributes attributes() const { return named("dims", Dims(first, second)); }

  std::int64_t first;
  std::int64_t second;
};

struct Converted {
  Converted(const Tensor& t, DType dtype) : values(packed(t, memory_order(t), dtype)) {}
  Tensor values;
};

struct Convert {
  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    const auto kept = is_of_weight && computes_on_host(x)
                          ? kept_form<Converted>(x, {static_cast<std::int64_t>(dtype)}, x, dtype)
                          : nullptr;
    return kept ? view_of(kept->values, x.shape(), kept->values.strides())
                : Converted(x, dtype).values;
  }
  static constexpr auto vjp = pass_through;
  Tensors batch(Batch& batch) const { return batch.apply(*this); }

  DType dtype;
  bool is_of_weight = false;
};

struct Transfer {
  Tensor run(const Op& op) const { return transferred(op[0], to); }
  void vjp(Step& step) const { step.give(0, step.gradient.to(from)); }
  Tensors batch(Batch& batch) const { return batch.apply(*this); }

  Device from;
  Device to;
};

struct Contiguous {
  static Tensor run(const Op& op) {
    return packed(op[0], row_major(op[0].shape().size()), op[0].dtype());
  }
  static constexpr auto vjp = pass_through;
  Tensors batch(Batch& batch) const { return batch.apply(*this); }
};

Tensor without_identity(const Tensor& t) {
  Tensor out = TensorAccess::make(TensorAccess::view(t));
  // Inside a custom op's backward, the op's outputs are known by their views.
  return identity_of(out).run == 0 ? out : view_of(out, t.shape(), t.strides());
}

struct Detach {
  static Tensor run(const Op& op) { return without_identity(op[0]); }
  Tensors batch(Batch& batch) const { return batch.apply(*this); }
};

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

}  // namespace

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
  return op.apply(Transfer{op.device(), device});
}

Tensor Tensor::to(DType dtype, Location where) const {
  const Op op("to", where, {{"input", *this}});
  if (dtype == this->dtype()) return *this;
  return op.apply(Convert{dtype});
}

Tensor detail::converted_weight(const Tensor& weight, DType dtype) {
  return Op("to", Location::unknown(), {{"input", weight}}).apply(Convert{dtype, true});
}

Tensor Tensor::detach(Location where) const {
  if (!defined()) refuse_undefined("detach", where);
  // It passes no gate, since other threads may detach what a tape follows.
  if (!is_stamped(*this)) return without_identity(*this);
  return Op("detach", where, {{"input", *this}}).apply(Detach{});
}

Tensor Tensor::contiguous(Location where) const {
  const Op op("contiguous", where, {{"input", *this}});
  return is_contiguous() && !varies(*this) ? *this : op.apply(Contiguous{});
}

Tensor Tensor::reshape(const Shape& shape, Location where) const {
  const Op op("reshape", where, {{"input", *this}});
  // At another size it may do something.
  if (shape == this->shape() && !Tracing::is_outlining()) return *this;
  return op.apply(Reshape{resolve_shape(op, *this, shape)});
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
  return op.apply(Expand{resolved});
}

Tensor Tensor::permute(const Dims& dims, Location where) const {
  const Op op("permute", where, {{"input", *this}});
  if (std::ssize(dims) != dim())
    op.fail<ShapeError>(fmt::format("dims {} must name each of input's {} dims", dims, dim()));
  return op.apply(Permute{resolve_dims(dims, *this)});
}

Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1, Location where) const {
  const Op op("transpose", where, {{"input", *this}});
  return op.apply(Transpose{resolve_dim(dim0, dim(), *this), resolve_dim(dim1, dim(), *this)});
}

Tensor Tensor::squeeze(std::int64_t dim, Location where) const {
  const Op op("squeeze", where, {{"input", *this}});
  dim = resolve_dim(dim, std::max<std::int64_t>(this->dim(), 1), *this);
  return this->dim() == 0 || shape()[dim] != 1 ? *this : op.apply(Reshape{without(shape(), dim)});
}

Tensor Tensor::unsqueeze(std::int64_t dim, Location where) const {
  const Op op("unsqueeze", where, {{"input", *this}});
  return op.apply(Reshape{with_inserted(shape(), resolve_dim(dim, this->dim() + 1, *this), 1)});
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
  return op.apply(Reshape{merged});
}

}  // namespace spool
