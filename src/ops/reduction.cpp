#include "spool/ops/reduction.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "ops/elementwise_op.hpp"
#include "ops/slicing.hpp"
#include "spool/ops/elementwise.hpp"

namespace spool {

using namespace detail;

namespace {

/// The gate of a reduction, which also works out its dims and shapes.
class ReductionOp : public Op {
 public:
  ReductionOp(const char* name, Location where, const Tensor& input, const Dims& given)
      : Op(name, where, {{"input", input}}), kept_shape(input.shape()) {
    // As in PyTorch, a rank-0 tensor may be reduced over dim 0 or -1.
    const bool all = given.empty() || (input.dim() == 0 && (given == Dims(0) || given == Dims(-1)));
    dims = all ? row_major(kept_shape.size()) : resolve_dims(given, input);
    std::ranges::sort(dims);
    for (const std::int64_t dim : dims) count *= std::exchange(kept_shape[dim], 1);
  }

  void require_something() const {
    if (count == 0)
      fail<ValueError>("there are no values to reduce",
                       "check numel() first; only sum, any and all accept none");
  }

  Tensor run(Reducer reducer, const Tensor& input, DType dtype, bool keepdim) const {
    const Tensor out =
        keepdim ? allocate(kept_shape, dtype, memory_order(input)) : allocate(kept_shape, dtype);
    backend().reduce(reducer, input, dims, out);
    Shape shape = out.shape();
    Shape strides = out.strides();
    for (std::size_t i = dims.size(); !keepdim && i-- > 0;) {
      shape = without(shape, dims[i]);
      strides = without(strides, dims[i]);
    }
    return view_of(out, shape, strides);
  }

  Dims dims;
  Shape kept_shape;        ///< The result's shape with `keepdim`.
  std::int64_t count = 1;  ///< How many values make one result.
};

Tensor extreme(const ReductionOp& op, Reducer reducer, const Tensor& input, bool keepdim) {
  op.require_something();
  Tensor out = op.run(reducer, input, input.dtype(), keepdim);
  return op.record(out, rule({input, out}, [dims = op.dims, kept = op.kept_shape](
                                               const Tensor& g, const Tensor& x, const Tensor& y) {
                     const Tensor chosen = x == y.reshape(kept);
                     return chain(g.reshape(kept),
                                  chosen.to(g.dtype()) / sum(chosen, dims, {.keepdim = true}));
                   }));
}

Tensor position_of(const ReductionOp& op, Reducer reducer, const Tensor& input, bool keepdim) {
  op.require_something();
  return op.run(reducer, input, DType::int64, keepdim);
}

}  // namespace

Tensor sum(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  const ReductionOp op("sum", where, input, dims);
  const DType dtype = is_floating_point(input.dtype()) ? input.dtype() : DType::int64;
  Tensor out = op.run(Reducer::sum, input, dtype, options.keepdim);
  return op.record(out, rule([kept = op.kept_shape, whole = input.shape()](const Tensor& g) {
                     return g.reshape(kept).expand(whole);
                   }));
}

Tensor mean(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  const ReductionOp op("mean", where, input, dims);
  op.require_floating("input", input);
  op.require_something();
  return (sum(input.to(arithmetic_type(input.dtype())), dims, options) / op.count)
      .to(input.dtype());
}

Tensor var(const Tensor& input, const Dims& dims, const VarianceOptions& options, Location where) {
  const ReductionOp op("var", where, input, dims);
  op.require_floating("input", input);
  op.require_something();
  const double freedom = static_cast<double>(op.count) - options.correction;
  if (!(freedom > 0)) {
    op.fail<ValueError>(fmt::format("correction is {}, but each result has only {} value{}",
                                    options.correction, op.count, op.count == 1 ? "" : "s"),
                        "pass {.correction = 0}, or reduce over more values");
  }
  const Tensor x = input.to(arithmetic_type(input.dtype()));
  const Tensor squares = square(x - mean(x, dims, {.keepdim = true}));
  return (sum(squares, dims, {.keepdim = options.keepdim}) / freedom).to(input.dtype());
}

Tensor stddev(const Tensor& input, const Dims& dims, const VarianceOptions& options,
              Location where) {
  const Op op("stddev", where, {{"input", input}});
  op.require_floating("input", input);
  const Tensor variance = var(input.to(arithmetic_type(input.dtype())), dims, options);
  // The choice gives constant values the gradient 0, as in PyTorch.
  return spool::where(variance == 0, 0, sqrt(variance)).to(input.dtype());
}

Tensor amax(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  return extreme(ReductionOp("amax", where, input, dims), Reducer::max, input, options.keepdim);
}

Tensor amin(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  return extreme(ReductionOp("amin", where, input, dims), Reducer::min, input, options.keepdim);
}

Tensor argmax(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  return position_of(ReductionOp("argmax", where, input, dims), Reducer::argmax, input,
                     options.keepdim);
}

Tensor argmin(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  return position_of(ReductionOp("argmin", where, input, dims), Reducer::argmin, input,
                     options.keepdim);
}

Tensor any(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  const Op op("any", where, {{"input", input}});
  return sum(input.to(DType::boolean), dims, options) > 0;
}

Tensor all(const Tensor& input, const Dims& dims, const ReduceOptions& options, Location where) {
  const Op op("all", where, {{"input", input}});
  return sum(logical_not(input), dims, options) == 0;
}

}  // namespace spool
