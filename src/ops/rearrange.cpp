#include "spool/ops/rearrange.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "ops/op.hpp"
#include "ops/slicing.hpp"
#include "ops/value_checks.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

/// Refuses `tensors[i]` unless it is like the first in every dim but `free_dim`.
void require_joinable(const std::vector<Tensor>& tensors, std::size_t i, std::int64_t free_dim) {
  const Shape& first = tensors.front().shape();
  const Shape& other = tensors[i].shape();
  const auto refuse = [&](const std::string& how, const std::string& fix) {
    fail<ShapeError>(
        fmt::format("tensors[0] and tensors[{}] differ in {}", i, how),
        {{{"tensors[0]", tensors.front()}, {fmt::format("tensors[{}]", i), tensors[i]}}, fix});
  };
  if (first.size() != other.size()) refuse("rank", "add the missing dims with unsqueeze");
  std::string differences;
  for (std::int64_t d = 0; d < std::ssize(first); ++d) {
    if (d == free_dim || first[d] == other[d]) continue;
    differences +=
        fmt::format("{}dim {} ({} and {})", differences.empty() ? "" : ", ", d, first[d], other[d]);
  }
  if (!differences.empty())
    refuse(differences, "pad, crop or resize one to match; pooling rounds an odd size down");
}

/// The part of `padded` that is not border, for amounts that are not negative.
Tensor interior(Tensor padded, const Dims& padding) {
  for (std::int64_t i = 0; i < std::ssize(padding); i += 2) {
    const std::int64_t dim = -1 - (i / 2);
    padded = padded.slice(dim, padding[i], padded.size(dim) - padding[i + 1]);
  }
  return padded;
}

Tensor pad_constant(const Tensor& input, const Dims& padding, Scalar value) {
  const Op op("pad", Location::unknown(), {{"input", input}});
  require_fits("value", value, input.dtype());
  Shape shape = input.shape();
  for (std::int64_t i = 0; i < std::ssize(padding); ++i) shape[-1 - (i / 2)] += padding[i];
  Tensor out = op.allocate(shape, input.dtype(), memory_order(input));
  op.backend().fill(value, out);
  op.backend().copy(input, interior(out, padding));
  return op.record(out, rule([padding](Tensor g) { return interior(std::move(g), padding); }));
}

/// Extends one dim with its own edge or mirror image.
Tensor pad_from_edges(const Tensor& input, std::int64_t dim, std::int64_t before,
                      std::int64_t after, PadMode mode) {
  const std::int64_t size = input.size(dim);
  if (before == 0 && after == 0) return input;
  if (size == 0 || (mode == PadMode::reflect && std::max(before, after) >= size)) {
    fail<ShapeError>(
        fmt::format("dim {} has size {}, too small to {} {} elements", dim, size,
                    mode == PadMode::reflect ? "reflect" : "replicate", std::max(before, after)),
        {.tensors = {{"input", input}}});
  }
  if (mode == PadMode::reflect) {
    return cat({flip(input.slice(dim, 1, before + 1), dim), input,
                flip(input.slice(dim, size - 1 - after, size - 1), dim)},
               dim);
  }
  const auto repeated = [&](std::int64_t index, std::int64_t count) {
    Shape shape = input.shape();
    shape[dim] = count;
    return input.slice(dim, index, index + 1).expand(shape);
  };
  return cat({repeated(0, before), input, repeated(size - 1, after)}, dim);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim, Location where) {
  const Op op("cat", where, tensors);
  dim = resolve_dim(dim, tensors.front().dim(), tensors.front());
  DType dtype = tensors.front().dtype();
  const Tensor* largest = &tensors.front();
  std::vector<std::int64_t> starts = {0};
  Shape shape = tensors.front().shape();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require_joinable(tensors, i, dim);
    dtype = promote_types(dtype, tensors[i].dtype());
    if (tensors[i].numel() > largest->numel()) largest = &tensors[i];
    shape[dim] = starts.back() + tensors[i].shape()[dim];
    checked_numel(shape);
    starts.push_back(shape[dim]);
  }

  Tensor out = op.allocate(shape, dtype, memory_order(*largest));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    op.backend().copy(tensors[i], narrowed(out, dim, starts[i], starts[i + 1] - starts[i]));
  }
  return op.record_jointly(out, {}, [dim, starts = std::move(starts)](Step& step) {
    for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
      if (step.wants(i)) step.give(i, step.gradient.slice(dim, starts[i], starts[i + 1]));
    }
  });
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim, Location where) {
  const Op op("stack", where, tensors);
  std::vector<Tensor> slices;
  slices.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require_joinable(tensors, i, -1);
    slices.push_back(tensors[i].unsqueeze(dim));
  }
  return cat(slices, dim);
}

Tensor pad(const Tensor& input, const Dims& padding, const PadOptions& options, Location where) {
  const Op op("pad", where, {{"input", input}});
  if (padding.size() % 2 != 0 || std::ssize(padding) > 2 * input.dim()) {
    op.fail<ShapeError>(fmt::format("padding {} must be (before, after) pairs, for at most {} dims",
                                    padding, input.dim()));
  }
  if (options.mode != PadMode::constant && options.value.to<double>() != 0) {
    op.fail<ValueError>("value is used only by PadMode::constant");
  }
  // Grow first and crop afterwards, so that a border may come from what is cropped.
  Dims grown = padding;
  Dims cropped = padding;
  for (std::int64_t i = 0; i < std::ssize(padding); ++i) {
    constexpr std::int64_t most = std::int64_t{1} << 59;
    if (padding[i] > most || padding[i] < -most)
      op.fail<ShapeError>(fmt::format("padding {} is too large", padding));
    grown[i] = std::max<std::int64_t>(padding[i], 0);
    cropped[i] = grown[i] - padding[i];
    if (i % 2 == 1 && cropped[i - 1] + cropped[i] > input.size(-1 - (i / 2))) {
      op.fail<ShapeError>(
          fmt::format("padding {} crops more than dim {} has", padding, input.dim() - 1 - (i / 2)));
    }
  }
  Tensor out =
      options.mode == PadMode::constant ? pad_constant(input, grown, options.value) : input;
  for (std::int64_t i = 0; options.mode != PadMode::constant && i < std::ssize(padding); i += 2) {
    out = pad_from_edges(out, input.dim() - 1 - (i / 2), grown[i], grown[i + 1], options.mode);
  }
  return grown == padding ? out : interior(out, cropped);
}

Tensor flip(const Tensor& input, const Dims& dims, Location where) {
  const Op op("flip", where, {{"input", input}});
  Tensor reversed = input;
  for (const std::int64_t dim : resolve_dims(dims, input)) {
    reversed = narrowed(reversed, dim, input.shape()[dim] - 1, input.shape()[dim], -1);
  }
  Tensor out = allocate_like(input, input.dtype());
  op.backend().copy(reversed, out);
  return op.record(out, rule([dims](const Tensor& g) { return flip(g, dims); }));
}

Tensor slice_scatter(const TensorArg& input, const Tensor& src, std::int64_t dim,
                     std::int64_t start, std::optional<std::int64_t> end, std::int64_t step) {
  const Op op("slice_scatter", input.where, {{"input", input}, {"src", src}});
  const Tensor& base = *input.tensor;
  if (src.dtype() != base.dtype()) {
    op.fail<DTypeError>(fmt::format("input is {} but src is {}", base.dtype(), src.dtype()),
                        fmt::format("convert src with .to(DType::{})", base.dtype()));
  }
  const Shape wanted = sliced(base, dim, start, end, step).shape();
  if (src.shape() != wanted)
    op.fail<ShapeError>(fmt::format("src is {}, but the slice is {}", src.shape(), wanted));

  const bool in_place = input.expiring != nullptr && &src != &base && is_exclusive(base);
  Tensor out = in_place ? base.detach() : copy_of(base);
  op.backend().copy(src, sliced(out, dim, start, end, step));
  if (in_place) *input.expiring = Tensor();
  return op.record(out, rule([=](Tensor g) {
                     const Tensor nothing = zeros(wanted, {g.dtype(), g.device()});
                     return slice_scatter(std::move(g), nothing, dim, start, end, step);
                   }),
                   rule([=](const Tensor& g) { return g.slice(dim, start, end, step); }));
}

Tensor one_hot(const Tensor& labels, std::int64_t num_classes, Location where) {
  const Op op("one_hot", where, {{"labels", labels}});
  if (num_classes < 1)
    op.fail<ValueError>(fmt::format("num_classes is {}, but must be at least 1", num_classes));
  require_labels(op, {.name = "labels",
                      .tensor = labels,
                      .classes = num_classes,
                      .counted_by = "num_classes gives"});
  const Tensor column = labels.unsqueeze(-1);
  Shape shape = column.shape();
  shape[-1] = num_classes;
  return (column == arange(num_classes, {.device = op.device()}).expand(shape))
      .to(DType::int64)
      .contiguous();
}

}  // namespace spool
