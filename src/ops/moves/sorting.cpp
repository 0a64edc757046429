// A kernel finds the order. Gathering by it gives the values, and their gradient.

#include "spool/ops/sorting.hpp"

#include "ops/moves/gathering.hpp"
#include "ops/primitive.hpp"

namespace spool {

using namespace detail;

namespace {

/// The positions of the first `count` of each line, in order.
struct Sort {
  Tensor run(const Op& op) const {
    Tensor order = op.allocate(with_size(op[0].shape(), dim, count), DType::int64);
    launch(kernel::Sort{op[0], dim, descending, order});
    return order;
  }
  Tensors batch(Batch& batch) const { return batch.apply(Sort{dim + 1, count, descending}); }
  [[nodiscard]] Attributes attributes() const {
    return named("dim", dim, "descending", descending);
  }

  std::int64_t dim;
  std::int64_t count;
  bool descending;
};

/// The first `k` of each line, or all of it. A tensor of rank 0 is a line of one.
Sorted first_of(const Op& op, const Tensor& input, std::optional<std::int64_t> k, std::int64_t dim,
                bool descending, bool with_values = true) {
  const Tensor lines = input.dim() == 0 ? input.flatten() : input;
  dim = resolve_dim(dim, lines.dim(), input);
  const std::int64_t size = lines.shape()[dim];
  const std::int64_t count = k.value_or(size);
  if (count < 0 || count > size)
    op.fail<ValueError>(fmt::format("k is {}, but dim {} has size {}", count, dim, size));
  const Tensor order =
      Op(op.name(), Location::unknown(), {{"input", lines}}).apply(Sort{dim, count, descending});
  const Shape shape = count == size ? input.shape() : order.shape();
  return {with_values ? gathered(lines, dim, order).reshape(shape) : Tensor(),
          order.reshape(shape)};
}

}  // namespace

Sorted sort(const Tensor& input, IntArg dim, const SortOptions& options, Location where) {
  return first_of({"sort", where, {{"input", input}}}, input, {}, dim, options.descending);
}

Tensor argsort(const Tensor& input, IntArg dim, const SortOptions& options, Location where) {
  return first_of({"argsort", where, {{"input", input}}}, input, {}, dim, options.descending, false)
      .indices;
}

Sorted topk(const Tensor& input, std::int64_t k, IntArg dim, const TopkOptions& options,
            Location where) {
  return first_of({"topk", where, {{"input", input}}}, input, k, dim, options.largest);
}

}  // namespace spool
