// The gradient of gathering adds into the same positions, and the gradient of that gathers again.

#include "spool/ops/indexing.hpp"

#include "ops/op.hpp"
#include "ops/value_checks.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor gathered(const Tensor& input, std::int64_t dim, const Tensor& index);

Tensor scattered(const Tensor& values, std::int64_t dim, const Tensor& index, const Shape& shape) {
  const Op op("gather_gradient", Location::unknown(), {{"gradient", values}});
  Tensor out = op.allocate(shape, values.dtype());
  op.backend().scatter_add(values, dim, index, out);
  return op.record(out, rule({index}, [dim](const Tensor& g, const Tensor& index) {
                     return gathered(g, dim, index);
                   }));
}

Tensor gathered(const Tensor& input, std::int64_t dim, const Tensor& index) {
  const Op op("gather", Location::unknown(), {{"input", input}});
  Tensor out = op.allocate(index.shape(), input.dtype());
  op.backend().gather(input, dim, index, out);
  return op.record(
      out, rule({index}, [dim, shape = input.shape()](const Tensor& g, const Tensor& index) {
        return scattered(g, dim, index, shape);
      }));
}

}  // namespace

Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index, Location where) {
  const Op op("gather", where, {{"input", input}, {"index", index}});
  if (input.dim() <= 1 && index.dim() <= 1 && (input.dim() == 0 || index.dim() == 0))
    return gather(input.flatten(), dim, index.flatten()).reshape(index.shape());
  if (index.dim() != input.dim()) {
    op.fail<ShapeError>(
        fmt::format("index has rank {} but input has rank {}", index.dim(), input.dim()),
        "give them one rank, with unsqueeze");
  }
  dim = resolve_dim(dim, input.dim(), input);
  Tensor part = input;
  for (std::int64_t d = 0; d < input.dim(); ++d) {
    if (d == dim || index.shape()[d] == input.shape()[d]) continue;
    if (index.shape()[d] > input.shape()[d]) {
      op.fail<ShapeError>(fmt::format("index is larger than input in dim {}", d),
                          "only the gathered dim may be; expand input to match");
    }
    part = part.slice(d, 0, index.shape()[d]);
  }
  require_index(op, index, input, dim);
  return gathered(part, dim, index);
}

}  // namespace spool
