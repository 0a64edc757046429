#include "spool/ops/reduction.hpp"

#include <algorithm>
#include <cmath>

#include "core/dtype.hpp"
#include "ops/elementwise/elementwise_op.hpp"
#include "ops/moves/slicing.hpp"
#include "ops/reductions/range.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool {

using namespace detail;

namespace {

/// The gate of a reduction, which also works out its dims and shapes.
class ReductionOp : public Op {
 public:
  ReductionOp(const char* name, Location where, const Tensor& input, const DimsOrAll& asked)
      : Op(name, where, {{"input", input}}), kept_shape(input.shape()) {
    const Dims& given = where.known() ? listed_dims(asked, input) : asked.given();
    // As in PyTorch, a rank-0 tensor may be reduced over dim 0 or -1.
    const bool all = given.empty() || (input.dim() == 0 && (given == Dims(0) || given == Dims(-1)));
    dims = all ? row_major(kept_shape.size()) : resolve_dims(given, input);
    std::ranges::sort(dims);
    for (const std::int64_t dim : dims) count *= std::exchange(kept_shape[dim], 1);
  }

  void require_something() const {
    if (count == 0)
      fail<ValueError>("there are no values to reduce", "check numel() first; a sum accepts none");
  }

  Tensor run(Reducer reducer, const Tensor& input, DType dtype, bool keepdim) const {
    const Tensor out =
        keepdim ? allocate(kept_shape, dtype, memory_order(input)) : allocate(kept_shape, dtype);
    launch(kernel::Reduce{reducer, input, dims, out});
    const Shape shape = result_shape(keepdim);
    return keepdim ? out : view_of(out, shape, strides_for(shape, row_major(shape.size())));
  }

  [[nodiscard]] Shape result_shape(bool keepdim) const {
    Shape shape = kept_shape;
    for (std::size_t i = dims.size(); !keepdim && i-- > 0;) shape = without(shape, dims[i]);
    return shape;
  }

  /// The result, from one that has kept its dims.
  Tensor shaped(const Tensor& kept, bool keepdim) const {
    return keepdim ? kept : kept.reshape(result_shape(false)).contiguous();
  }

  Dims dims;
  Shape kept_shape;        ///< The result's shape with `keepdim`.
  std::int64_t count = 1;  ///< How many values make one result.
};

DType summed_dtype(const Tensor& input) {
  return is_floating_point(input.dtype()) ? input.dtype() : DType::int64;
}

Tensor extreme(const ReductionOp& op, Reducer reducer, const Tensor& input, bool keepdim) {
  op.require_something();
  Tensor out = op.run(reducer, input, input.dtype(), keepdim);
  return op.record(out, rule({input, out}, [dims = op.dims, kept = op.kept_shape](
                                               const Tensor& g, const Tensor& x, const Tensor& y) {
                     const Tensor chosen = x == y.reshape(kept);
                     const Tensor wide = in_arithmetic_type(g.reshape(kept));
                     return chain(wide,
                                  chosen.to(wide.dtype()) / sum(chosen, dims, {.keepdim = true}));
                   }));
}

Tensor position_of(const ReductionOp& op, Reducer reducer, const Tensor& input, bool keepdim) {
  op.require_something();
  return op.run(reducer, input, DType::int64, keepdim);
}

/// `var`, or with `is_rooted`, `stddev`.
Tensor spread(const char* name, const Tensor& input, const DimsOrAll& dims,
              const VarianceOptions& options, bool is_rooted, Location where) {
  const ReductionOp op(name, where, input, dims);
  op.require_floating("input", input);
  op.require_something();
  const double freedom = static_cast<double>(op.count) - options.correction;
  if (!(freedom > 0)) {
    op.fail<ValueError>(fmt::format("correction is {}, but each result has only {} value{}",
                                    options.correction, op.count, op.count == 1 ? "" : "s"),
                        "pass {.correction = 0}, or reduce over more values");
  }
  const Tensor out =
      sum_of_squares(name, in_arithmetic_type(input), {op.dims, freedom, true, is_rooted});
  return op.shaped(op.raises() ? out : out.to(input.dtype()), options.keepdim);
}

}  // namespace

Tensor detail::divided_sum(const Tensor& x, const Dims& dims, double divisor,
                           const ReduceOptions& options) {
  if (can_look_at(x) || x.numel() == 0) {
    Tensor total = sum(x, dims, options);
    if (x.numel() == 0 || is_known_finite(total)) return std::move(total) / divisor;
  }
  const ReductionOp op("mean", Location::unknown(), x, dims);
  Tensor out = options.keepdim ? op.allocate(op.kept_shape, x.dtype(), memory_order(x))
                               : op.allocate(op.kept_shape, x.dtype());
  launch(kernel::Average{x, op.dims, divisor, out});
  out = op.shaped(out, options.keepdim);
  return op.record(out, rule([divisor, kept = op.kept_shape, whole = x.shape()](const Tensor& g) {
                     return (g / divisor).reshape(kept).expand(whole);
                   }));
}

Tensor sum(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
           Location where) {
  const ReductionOp op("sum", where, input, dims);
  if (op.raises()) return sum(op.raised(input), dims, options);
  Tensor out = op.run(Reducer::sum, input, summed_dtype(input), options.keepdim);
  return op.record(out, rule([kept = op.kept_shape, whole = input.shape()](const Tensor& g) {
                     return g.reshape(kept).expand(whole);
                   }));
}

Tensor mean(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
            Location where) {
  const ReductionOp op("mean", where, input, dims);
  op.require_floating("input", input);
  op.require_something();
  return divided_sum(in_arithmetic_type(input), op.dims, static_cast<double>(op.count), options)
      .to(input.dtype());
}

Tensor prod(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
            Location where) {
  const ReductionOp op("prod", where, input, dims);
  if (op.raises()) return prod(op.raised(input), dims, options);
  if (input.numel() == 0) return sum(input, dims, options) + 1;
  Dims order = op.dims;
  for (std::int64_t d = 0; d < input.dim(); ++d) {
    if (std::ranges::find(op.dims, d) == op.dims.end()) order.push_back(d);
  }
  return product_of_rows(in_arithmetic_type(input).permute(order).reshape({op.count, -1}))
      .reshape(op.result_shape(options.keepdim))
      .to(summed_dtype(input));
}

Tensor var(const Tensor& input, const DimsOrAll& dims, const VarianceOptions& options,
           Location where) {
  return spread("var", input, dims, options, false, where);
}

Tensor stddev(const Tensor& input, const DimsOrAll& dims, const VarianceOptions& options,
              Location where) {
  return spread("stddev", input, dims, options, true, where);
}

Tensor norm(const Tensor& input, const NormOptions& options, Location where) {
  const ReductionOp op("norm", where, input, options.dim);
  if (op.raises()) return norm(op.raised(input), options);
  op.require_floating("input", input);
  const double p = options.p;
  if (std::isnan(p)) op.fail<ValueError>("p is NaN");
  const ReduceOptions keep = {options.keepdim};
  if (std::isinf(p))
    return p > 0 ? amax(abs(input), options.dim, keep) : amin(abs(input), options.dim, keep);
  if (p == 0) return sum(abs(sign(input)), options.dim, keep);
  if (p == 1) return sum(abs(input), options.dim, keep);
  const Tensor x = in_arithmetic_type(input);
  const Tensor out = p == 2 ? sum_of_squares("norm", x, {.dims = op.dims, .is_rooted = true})
                            : power_norm(x, op.dims, p);
  return op.shaped(out.to(input.dtype()), options.keepdim);
}

Tensor logsumexp(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
                 Location where) {
  const ReductionOp op("logsumexp", where, input, dims);
  if (op.raises()) return logsumexp(op.raised(input), dims, options);
  const DType dtype = is_floating_point(input.dtype()) ? input.dtype() : DType::float32;
  const Tensor x = input.to(arithmetic_type(dtype));
  if (op.count == 0) return log(sum(x, dims, options)).to(dtype);
  const Tensor largest = amax(x.detach(), dims, {.keepdim = true});
  const Tensor shift = spool::where(isfinite(largest), largest, 0);
  const Tensor total = sum(exp(x - shift), dims, {.keepdim = true});
  return (log(total) + shift).reshape(op.result_shape(options.keepdim)).to(dtype);
}

Tensor cumsum(const Tensor& input, std::int64_t dim, Location where) {
  const Op op("cumsum", where, {{"input", input}});
  if (op.raises()) return cumsum(op.raised(input), dim);
  if (input.dim() == 0) return cumsum(input.flatten(), dim).reshape({});
  dim = resolve_dim(dim, input.dim(), input);
  const Dims order = memory_order(input);
  Tensor out = op.allocate(input.shape(), arithmetic_type(input.dtype()), order);
  launch(kernel::Cumsum{widened(input, order), lines_along(input.shape(), dim, order), out});
  return op
      .record(out, rule([dim](const Tensor& g) { return flip(cumsum(flip(g, dim), dim), dim); }))
      .to(summed_dtype(input));
}

Tensor amax(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
            Location where) {
  return extreme(ReductionOp("amax", where, input, dims), Reducer::max, input, options.keepdim);
}

Tensor amin(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
            Location where) {
  return extreme(ReductionOp("amin", where, input, dims), Reducer::min, input, options.keepdim);
}

Tensor argmax(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
              Location where) {
  return position_of(ReductionOp("argmax", where, input, dims), Reducer::argmax, input,
                     options.keepdim);
}

Tensor argmin(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
              Location where) {
  return position_of(ReductionOp("argmin", where, input, dims), Reducer::argmin, input,
                     options.keepdim);
}

Tensor any(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
           Location where) {
  const ReductionOp op("any", where, input, dims);
  return sum(input.to(DType::boolean), dims, options) > 0;
}

Tensor all(const Tensor& input, const DimsOrAll& dims, const ReduceOptions& options,
           Location where) {
  const ReductionOp op("all", where, input, dims);
  return sum(logical_not(input), dims, options) == 0;
}

}  // namespace spool
