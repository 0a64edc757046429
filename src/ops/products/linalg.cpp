#include "spool/ops/linalg.hpp"

#include "ops/op.hpp"
#include "ops/products/absorbing.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// The dims in front of a matrix.
Shape batch_of(const Tensor& t) { return without(without(t.shape(), t.dim() - 1), t.dim() - 2); }

Shape matrices(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Tensor broadcast_batch(const Tensor& t, const Shape& batch) {
  if (batch.empty()) return t;
  const Shape shape = matrices(batch, t.shape()[-2], t.shape()[-1]);
  return view_of(t, shape, broadcast_strides(t, shape));
}

/// `t` [..., n] as one matrix [rows, n].
Tensor as_matrix(const Tensor& t) {
  return t.reshape({checked_numel(without(t.shape(), t.dim() - 1)), t.shape()[-1]});
}

/// `matrix` with the leading dims of `model` in place of its rows.
Tensor with_rows_of(const Tensor& model, const Tensor& matrix) {
  Shape shape = model.shape();
  shape[-1] = matrix.shape()[-1];
  return matrix.reshape(shape);
}

/// An output that is masked later has a gradient of 0, and then counts for nothing, NaN or not. So
/// the gradients of every product are absorbing.
Tensor matrix_product(const Op& op, const Tensor& a, const Tensor& b, bool absorbs) {
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b)).value_or(Shape());
  const Tensor left = broadcast_batch(a, batch);
  const Tensor right = broadcast_batch(b, batch);
  Tensor out = op.allocate(matrices(batch, a.shape()[-2], b.shape()[-1]), a.dtype());
  absorbs ? launch(kernel::Matmul{left, right, {}, out, Mending::absorbing})
          : launch(kernel::Matmul{left, right, {}, out});
  return op.record(
      out,
      rule({b}, [](const Tensor& g,
                   const Tensor& b) { return absorbing_matmul(g, b.transpose(-1, -2)); }),
      rule({a}, [](const Tensor& g, const Tensor& a) {
        return absorbing_matmul(a.transpose(-1, -2), g);
      }));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, Location where) {
  const Op op("matmul", where, {{"a", a}, {"b", b}});
  if (op.lowers()) return matmul(op.lowered(a), op.lowered(b));
  op.require_same_floating_dtype();
  if (a.dim() == 0 || b.dim() == 0)
    op.fail<ShapeError>("a and b must have at least one dim", "to scale a tensor, use *");
  const std::int64_t rows_of_b = b.shape()[b.dim() == 1 ? -1 : -2];
  if (a.shape()[-1] != rows_of_b) {
    op.fail<ShapeError>(
        fmt::format("a has {} columns but b has {} rows", a.shape()[-1], rows_of_b),
        b.dim() > 1 && a.shape()[-1] == b.shape()[-1] ? "perhaps b needs .transpose(-1, -2)" : "");
  }
  if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (b.dim() == 2 && a.dim() != 2) return with_rows_of(a, matmul(as_matrix(a), b));
  if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  if (!broadcast_shapes(batch_of(a), batch_of(b)))
    op.fail<ShapeError>(
        fmt::format("batch shapes {} and {} do not broadcast", batch_of(a), batch_of(b)));
  return matrix_product(op, a, b, false);
}

Tensor detail::absorbing_matmul(const Tensor& a, const Tensor& b) {
  return matrix_product(Op("matmul", Location::unknown(), {{"a", a}, {"b", b}}), a, b, true);
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias, Location where) {
  const Op op("linear", where, {{"input", input}, {"weight", weight}, optional_arg("bias", bias)});
  if (op.lowers()) return linear(op.lowered(input), op.lowered(weight), op.lowered(bias));
  op.require_same_floating_dtype();
  op.require_rank("weight", weight, 2, "[out, in]");
  if (input.dim() == 0) op.fail<ShapeError>("input has rank 0, but must be [..., in]");
  if (input.shape()[-1] != weight.shape()[1]) {
    op.fail<ShapeError>(fmt::format("input has {} features but weight expects {}",
                                    input.shape()[-1], weight.shape()[1]),
                        "features are the input's last dim; flatten it, or change in_features");
  }
  op.require_vector("bias", bias, weight.shape()[0], "output");
  if (input.dim() != 2) return with_rows_of(input, linear(as_matrix(input), weight, bias));

  Tensor out = op.allocate({input.shape()[0], weight.shape()[0]}, input.dtype());
  launch(kernel::Matmul{input, weight.detach().transpose(0, 1), bias, out});
  return op.record(
      out, rule({weight}, [](const Tensor& g, const Tensor& w) { return absorbing_matmul(g, w); }),
      rule({input},
           [](const Tensor& g, const Tensor& x) { return absorbing_matmul(g.transpose(0, 1), x); }),
      rule([](const Tensor& g) { return sum(g, 0); }));
}

}  // namespace spool
