#include "ops/gathering.hpp"

#include "ops/op.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool::detail {

Tensor gathered(const Tensor& input, std::int64_t dim, const Tensor& index) {
  const Op op("gather", Location::unknown(), {{"input", input}});
  Tensor out = op.allocate(index.shape(), input.dtype());
  op.backend().gather(input, dim, index, out);
  return op.record(
      out, rule({index}, [dim, size = input.shape()[dim]](const Tensor& g, const Tensor& index) {
        return scattered(g, dim, index, size);
      }));
}

Tensor scattered(const Tensor& values, std::int64_t dim, const Tensor& index, std::int64_t size,
                 Collision collision) {
  const Op op("scatter_add", Location::unknown(), {{"src", values}});
  Tensor out = op.allocate(with_size(values.shape(), dim, size), values.dtype());
  op.backend().scatter({}, values, dim, index, collision, out);
  return op.record(out, rule({index}, [dim](const Tensor& g, const Tensor& index) {
                     return gathered(g, dim, index);
                   }));
}

Tensor scattered_onto(const Tensor& base, const Tensor& values, std::int64_t dim,
                      const Tensor& index, Collision collision) {
  const bool sums = collision == Collision::sum;
  const Op op(sums ? "scatter_add" : "scatter", Location::unknown(),
              {{"input", base}, {"src", values}});
  Tensor out = op.allocate(base.shape(), base.dtype());
  op.backend().scatter(base, values, dim, index, collision, out);
  return op.record(
      out,
      rule({index},
           [dim, sums](const Tensor& g, const Tensor& index) {
             if (sums) return g;
             return scattered_onto(g, zeros({}, {g.dtype(), g.device()}).expand(index.shape()), dim,
                                   index, Collision::last);
           }),
      rule({index}, [dim, sums](const Tensor& g, const Tensor& index) {
        if (sums) return gathered(g, dim, index);
        // A value that a later one overwrote gets nothing.
        const Tensor numbers =
            for_every_line(arange(index.size(dim), {.device = g.device()}), dim, index.shape());
        const Tensor winners = scattered(numbers, dim, index, g.size(dim), Collision::last);
        return where(gathered(winners, dim, index) == numbers, gathered(g, dim, index), 0);
      }));
}

Tensor for_every_line(const Tensor& positions, std::int64_t dim, const Shape& shape) {
  const std::int64_t count = positions.numel();
  return kept(positions)
      .to(DType::int64)
      .reshape(only_along(std::ssize(shape), dim, count))
      .expand(with_size(shape, dim, count));
}

}  // namespace spool::detail
