#include "spool/ops/rearrange.hpp"

#include <algorithm>

#include "ops/moves/gathering.hpp"
#include "ops/moves/slicing.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

/// Repeats `dim`: each element in turn if the new dim is put after it, and otherwise the whole.
Tensor repeated(const Tensor& input, std::int64_t dim, std::int64_t times, bool each) {
  if (times < 0)
    fail<ValueError>(fmt::format("a count of repeats is {}, but may not be negative", times),
                     {.tensors = {{"input", input}}});
  if (times == 1) return input;
  const std::int64_t at = each ? dim + 1 : dim;
  return input.unsqueeze(at).expand(with_inserted(input.shape(), at, times)).flatten(dim, dim + 1);
}

/// How far right of the main diagonal each position of the matrices of `input` is.
Tensor diagonal_numbers(const Op& op, const Tensor& input) {
  if (input.dim() < 2)
    op.fail<ShapeError>(
        fmt::format("input has rank {}, but must be [..., rows, columns]", input.dim()));
  const TensorOptions here = {.device = op.device()};
  return arange(input.size(-1), here).unsqueeze(0) - arange(input.size(-2), here).unsqueeze(1);
}

}  // namespace

Tensor flip(const Tensor& input, const Dims& dims, Location where) {
  const Op op("flip", where, {{"input", input}});
  Tensor reversed = input;
  for (const std::int64_t dim : resolve_dims(dims, input)) {
    reversed = narrowed(reversed, dim, input.shape()[dim] - 1, input.shape()[dim], -1);
  }
  Tensor out = allocate_like(input, input.dtype());
  launch(kernel::Copy{reversed, out});
  return op.record(out, rule([dims](const Tensor& g) { return flip(g, dims); }));
}

Tensor slice_scatter(const TensorArg& input, const Tensor& src, std::int64_t dim,
                     std::int64_t start, std::optional<std::int64_t> end, std::int64_t step) {
  const Op op("slice_scatter", input.where, {{"input", input}, {"src", src}});
  const Tensor& base = *input.tensor;
  if (const DType dtype = scattered_dtype(op, base, {"src", src}); dtype != base.dtype())
    return slice_scatter(base.to(dtype), src.to(dtype), dim, start, end, step);
  const Shape wanted = sliced(base, dim, start, end, step).shape();
  if (src.shape() != wanted)
    op.fail<ShapeError>(fmt::format("src is {}, but the slice is {}", src.shape(), wanted));

  const bool in_place = input.expiring != nullptr && &src != &base && is_exclusive(base);
  Tensor out = in_place ? base.detach() : copy_of(base);
  launch(kernel::Copy{src, sliced(out, dim, start, end, step)});
  mark_patched(out);
  if (in_place) *input.expiring = Tensor();
  return op.record_jointly(out, {}, [=](Step& back) {
    // In this order the gradient too is changed in place, so filling a buffer step by step is
    // linear.
    Tensor& g = back.gradient;
    if (back.wants(1)) back.give(1, copy_of_slice(g, dim, start, end, step));
    if (!back.wants(0)) return;
    const Tensor nothing = zeros(wanted, {g.dtype(), g.device()});
    back.give(0, slice_scatter(std::move(g), nothing, dim, start, end, step));
  });
}

Tensor repeat(const Tensor& input, const Shape& repeats, Location where) {
  const Op op("repeat", where, {{"input", input}});
  if (std::ssize(repeats) < input.dim())
    op.fail<ShapeError>(fmt::format("repeats {} must have a count for each of input's {} dims",
                                    repeats, input.dim()));
  Tensor out = input;
  while (out.dim() < std::ssize(repeats)) out = out.unsqueeze(0);
  for (std::int64_t dim = out.dim() - 1; dim >= 0; --dim)
    out = repeated(out, dim, repeats[dim], false);
  return out;
}

Tensor repeat_interleave(const Tensor& input, std::int64_t repeats, std::optional<std::int64_t> dim,
                         Location where) {
  const Op op("repeat_interleave", where, {{"input", input}});
  return dim ? repeated(input, resolve_dim(*dim, input.dim(), input), repeats, true)
             : repeated(input.flatten(), 0, repeats, true);
}

Tensor roll(const Tensor& input, const Shape& shifts, const DimsOrAll& dims, Location where) {
  const Op op("roll", where, {{"input", input}});
  const Dims& along = listed_dims(dims, input);
  if (along.empty() && shifts.size() == 1)
    return roll(input.flatten(), shifts, 0).reshape(input.shape());
  if (shifts.empty() || shifts.size() != along.size())
    op.fail<ShapeError>(
        fmt::format("shifts {} must have one amount for each of dims {}", shifts, along));
  Tensor out = input;
  for (std::size_t i = 0; i < along.size(); ++i) {
    const std::int64_t cut = -(shifts[i] % std::max<std::int64_t>(input.size(along[i]), 1));
    if (cut != 0) out = cat({out.slice(along[i], cut), out.slice(along[i], 0, cut)}, along[i]);
  }
  return out;
}

// `false` is the zero that promotes no dtype.

Tensor tril(const Tensor& input, std::int64_t diagonal, Location where) {
  const Op op("tril", where, {{"input", input}});
  return spool::where(diagonal_numbers(op, input) <= diagonal, input, false);
}

Tensor triu(const Tensor& input, std::int64_t diagonal, Location where) {
  const Op op("triu", where, {{"input", input}});
  return spool::where(diagonal_numbers(op, input) >= diagonal, input, false);
}

Tensor diagonal(const Tensor& input, std::int64_t offset, std::int64_t dim1, std::int64_t dim2,
                Location where) {
  const Op op("diagonal", where, {{"input", input}});
  const Dims pair = resolve_dims({dim1, dim2}, input);
  Dims order = without(without(row_major(input.shape().size()), std::ranges::max(pair)),
                       std::ranges::min(pair));
  for (const std::int64_t dim : pair) order.push_back(dim);
  const std::int64_t rows = input.size(dim1);
  const std::int64_t columns = input.size(dim2);
  offset = std::clamp(offset, -rows, columns);
  const std::int64_t length =
      offset < 0 ? std::min(rows + offset, columns) : std::min(rows, columns - offset);
  // In a flattened matrix, a diagonal is a stepped slice.
  const std::int64_t start = offset < 0 ? -offset * columns : offset;
  return input.permute(order).flatten(-2).slice(-1, start, start + (length * (columns + 1)),
                                                columns + 1);
}

}  // namespace spool
