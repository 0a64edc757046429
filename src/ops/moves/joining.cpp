// Joining tensors, and taking one apart.

#include <algorithm>

#include "core/deferred.hpp"
#include "core/deferred_cat.hpp"
#include "core/known_values.hpp"
#include "core/sizes.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool {

using namespace detail;

namespace {

struct Cat {
  Tensor run(const Op& op) const {
    const auto count = [](const Arg& arg) { return arg.tensor->numel(); };
    const Tensor& largest = *std::ranges::max_element(op.args(), {}, count)->tensor;
    Tensor out =
        op.allocate(with_size(largest.shape(), dim, starts.back()), dtype, memory_order(largest));
    if (may_be_convolved(op, out)) {
      Tensors parts;
      for (const Arg& arg : op.args()) parts.push_back(arg.tensor->detach());
      defer_cat(out, std::move(parts));
      return out;
    }
    note_unwritten(out);
    for (std::size_t i = 0; i < op.args().size(); ++i)
      launch(kernel::Copy{op[i], narrowed(out, dim, starts[i], op[i].shape()[dim])});
    return out;
  }
  [[nodiscard]] bool may_be_convolved(const Op& op, const Tensor& out) const {
    return dim == 1 && out.dim() >= 4 && is_floating_point(dtype) &&
           std::ranges::all_of(op.args(), [&](const Arg& arg) {
             // A small view would keep a large buffer alive.
             const std::size_t bytes = arg.tensor->numel() * element_size(dtype);
             return arg.tensor->dtype() == dtype && bytes > 0 &&
                    TensorAccess::view(*arg.tensor)->storage->bytes <= 2 * bytes &&
                    host_may_defer(out, {arg.tensor});
           });
  }
  /// A convolution may have written the gradient in parts. If not, the parts are copied, since the
  /// gaps of a slice would change the order of later sums, and so a checkpoint's bits.
  bool fused_vjp(Step& step) const {
    if (dim != 1 || step.gradient.dim() < 4 || !computes_on_host(step.gradient)) return false;
    const Dims order = channels_last(step.gradient.shape().size());
    if (!has_order(step.gradient, order)) return false;
    const auto width = [&](std::size_t i) { return starts[i + 1] - starts[i]; };
    Tensors parts = parts_of(step.gradient);
    bool fits = parts.size() == step.input_count;
    for (std::size_t i = 0; fits && i < parts.size(); ++i) fits = parts[i].size(1) == width(i);
    parts.resize(step.input_count);
    for (std::size_t i = 0; !fits && i < parts.size(); ++i) {
      if (step.wants(i))
        parts[i] =
            packed(narrowed(step.gradient, 1, starts[i], width(i)), order, step.gradient.dtype());
    }
    step.gradient = {};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (step.wants(i)) step.give(i, std::move(parts[i]));
    }
    return true;
  }
  void vjp(Step& step) const {
    for (std::size_t i = 0; i < step.input_count; ++i) {
      if (step.wants(i)) step.give(i, step.gradient.slice(dim, starts[i], starts[i + 1]));
    }
  }
  Tensors batch(Batch& batch) const {
    batch.repeat_all();
    return batch.apply(Cat{dim + 1, dtype, starts});
  }
  [[nodiscard]] Attributes attributes() const { return named("dim", dim); }

  std::int64_t dim;
  DType dtype;
  std::vector<std::int64_t> starts;  ///< Of each input, and then the end.
};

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

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim, Location where) {
  const Op op("cat", where, "tensors", tensors);
  dim = resolve_dim(dim, tensors.front().dim(), tensors.front());
  DType dtype = tensors.front().dtype();
  std::vector<std::int64_t> starts = {0};
  Shape shape = tensors.front().shape();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require_joinable(tensors, i, dim);
    dtype = promote_types(dtype, tensors[i].dtype());
    shape[dim] = starts.back() + tensors[i].shape()[dim];
    checked_numel(shape);
    starts.push_back(shape[dim]);
  }

  return op.apply(Cat{dim, dtype, std::move(starts)});
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim, Location where) {
  const Op op("stack", where, "tensors", tensors);
  std::vector<Tensor> slices;
  slices.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require_joinable(tensors, i, -1);
    slices.push_back(tensors[i].unsqueeze(dim));
  }
  return cat(slices, dim);
}

Tensors split(const Tensor& input, const std::vector<std::int64_t>& sizes, std::int64_t dim,
              Location where) {
  const Op op("split", where, {{"input", input}});
  const std::int64_t size = input.size(dim);
  Tensors parts;
  parts.reserve(sizes.size());
  std::int64_t start = 0;
  for (const std::int64_t length : sizes) {
    if (length < 0)
      op.fail<ShapeError>(fmt::format("a size is {}, but none may be negative", length));
    if (length > size - start) break;
    parts.push_back(input.slice(dim, start, start + length));
    start += length;
  }
  if (start != size || parts.size() != sizes.size()) {
    op.fail<ShapeError>(fmt::format("the sizes add up to {} than {}, the size of dim {}",
                                    parts.size() == sizes.size() ? "less" : "more", size, dim));
  }
  return parts;
}

Tensors split(const Tensor& input, std::int64_t split_size, std::int64_t dim, Location where) {
  const Op op("split", where, {{"input", input}});
  const std::int64_t size = input.size(dim);
  if (split_size < (size == 0 ? 0 : 1))
    op.fail<ValueError>(fmt::format("split_size is {}, but must be positive", split_size));
  if (split_size >= size) return {input};
  std::vector<std::int64_t> sizes(size / split_size, split_size);
  if (size % split_size != 0) sizes.push_back(size % split_size);
  return split(input, sizes, dim);
}

Tensors chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim, Location where) {
  const Op op("chunk", where, {{"input", input}});
  constexpr std::int64_t most = std::int64_t{1} << 24;
  const std::int64_t size = input.size(dim);
  if (chunks < 1 || (size == 0 && chunks > most))
    op.fail<ValueError>(fmt::format("chunks is {}, but must be from 1 to {}", chunks, most));
  return size == 0 ? Tensors(chunks, input)
                   : split(input, ceil_div(size, std::min(chunks, size)), dim);
}

Tensors unbind(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("unbind", where, {{"input", input}});
  Tensors parts(input.size(dim));
  for (std::int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = input.select(dim, i);
  return parts;
}

}  // namespace spool
