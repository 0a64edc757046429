#include "ops/moves/gathering.hpp"

#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/sorting.hpp"

namespace spool::detail {
namespace {

bool names_every_line(const Tensor& index, std::int64_t dim, const Tensor& indexed) {
  return without(index.shape(), dim) == without(indexed.shape(), dim);
}

/// Scatters into the row-major `out`. A kernel wants an index for every line, so one that is for
/// only a corner becomes positions in a single long line.
void run_scatter(const Tensor& base, const Tensor& values, std::int64_t dim, const Tensor& index,
                 Collision collision, const Tensor& out) {
  if (names_every_line(index, dim, out)) {
    launch(kernel::Scatter{base, values, dim, index, collision, out});
    return;
  }
  const Shape strides = strides_for(out.shape(), row_major(out.shape().size()));
  Tensor places = index.to(DType::int64) * strides[dim];
  for (std::int64_t d = 0; d < index.dim(); ++d) {
    if (d == dim) continue;
    const Tensor steps = arange(index.size(d), {.device = out.device()}) * strides[d];
    places += for_every_line(steps, d, index.shape());
  }
  launch(kernel::Scatter{base.detach().flatten(), values.detach().flatten(), 0, places.flatten(),
                         collision, out.flatten()});
}

/// Whether each element of `index` is the last of its line to name its position among `size`.
Tensor is_last(const Tensor& index, std::int64_t dim, std::int64_t size) {
  const std::int64_t length = index.size(dim);
  constexpr std::int64_t cost_of_sorting = 16;
  if (length == 0 || size <= cost_of_sorting * length) {
    const Tensor numbers =
        for_every_line(arange(length, {.device = index.device()}), dim, index.shape());
    return gathered(scattered(numbers, dim, index, size, Collision::last), dim, index) == numbers;
  }
  const auto [sorted, order] = sort(index.to(DType::int64), dim);
  const Tensor next = cat({sorted.slice(dim, 1), full_like(sorted.slice(dim, 0, 1), size)}, dim);
  return scattered(sorted != next, dim, order, length, Collision::last);
}

}  // namespace

Tensor gathered(const Tensor& input, std::int64_t dim, const Tensor& index) {
  const Op op("gather", Location::unknown(), {{"input", input}});
  Tensor out = op.allocate(index.shape(), input.dtype());
  launch(kernel::Gather{input, dim, index, out});
  // Where much is gathered, a whole gradient costs no more than the part, and is quicker to make.
  const std::int64_t size = input.shape()[dim];
  const bool is_much = names_every_line(index, dim, input) && 4 * index.shape()[dim] >= size;
  return op.record_jointly(out, {index}, [dim, size, is_much](Step& step) {
    const Tensor& at = step.saved[0];
    is_much ? step.give(0, scattered(step.gradient, dim, at, size))
            : step.give(0, Positions{dim, at}, step.gradient);
  });
}

Tensor scattered(const Tensor& values, std::int64_t dim, const Tensor& index, std::int64_t size,
                 Collision collision) {
  const Op op("scatter_add", Location::unknown(), {{"src", values}});
  Tensor out = op.allocate(with_size(values.shape(), dim, size), values.dtype());
  launch(kernel::Scatter{{}, values, dim, index, collision, out});
  return op.record(out, rule({index}, [dim](const Tensor& g, const Tensor& index) {
                     return gathered(g, dim, index);
                   }));
}

Tensor scattered_onto(const TensorArg& base, const Tensor& values, std::int64_t dim,
                      const Tensor& index, Collision collision) {
  const bool sums = collision == Collision::sum;
  const Op op(sums ? "scatter_add" : "scatter", Location::unknown(),
              {{"input", base}, {"src", values}});
  const Tensor& whole = *base.tensor;
  const bool in_place = base.expiring != nullptr && &values != &whole && &index != &whole &&
                        is_exclusive(whole) && whole.is_contiguous();
  Tensor out = in_place ? whole.detach() : op.allocate(whole.shape(), whole.dtype());
  run_scatter(whole, values, dim, index, collision, out);
  mark_patched(out);
  if (in_place) *base.expiring = Tensor();
  return op.record_jointly(out, {index}, [dim, sums](Step& step) {
    // In this order the gradient too is changed in place.
    Tensor& g = step.gradient;
    const Tensor& at = step.saved[0];
    if (step.wants(1)) {
      Tensor part = gathered(g, dim, at);
      // A value that a later one overwrote gets nothing.
      step.give(1, sums ? std::move(part) : where(is_last(at, dim, g.size(dim)), part, 0));
    }
    if (!step.wants(0)) return;
    if (!sums) {
      const Tensor nothing = zeros({}, {g.dtype(), g.device()}).expand(at.shape());
      g = scattered_onto(std::move(g), nothing, dim, at, Collision::last);
    }
    step.give(0, std::move(g));
  });
}

Tensor add_at(Tensor total, const Positions& positions, const Tensor& part) {
  return scattered_onto(std::move(total), part, positions.dim, positions.index);
}

Tensor for_every_line(const Tensor& positions, std::int64_t dim, const Shape& shape) {
  const std::int64_t count = positions.numel();
  return kept(positions)
      .to(DType::int64)
      .reshape(only_along(std::ssize(shape), dim, count))
      .expand(with_size(shape, dim, count));
}

DType scattered_dtype(const Op& op, const Tensor& input, const Arg& values) {
  const DType other = values.tensor->dtype();
  const bool promotes =
      (op.lowers() || op.raises()) && is_floating_point(input.dtype()) && is_floating_point(other);
  if (!promotes) op.require_same_dtype(values.name, *values.tensor);
  return promote_types(input.dtype(), other);
}

}  // namespace spool::detail
