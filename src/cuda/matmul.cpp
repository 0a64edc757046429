#include "cuda/cublas.hpp"
#include "cuda/cuda_backend.hpp"
#include "cuda/mending.hpp"

namespace spool::cuda {
namespace {

/// `t` [..., rows, columns] as [batch, rows, columns]. It is copied if no one stride spans the
/// batch.
Tensor as_batch(const Tensor& t) {
  const Shape shape = {t.numel() / t.shape()[-2] / t.shape()[-1], t.shape()[-2], t.shape()[-1]};
  if (const std::optional<Shape> strides = reshaped_strides(t, shape))
    return view_of(t, shape, *strides);
  return view_of(laid_out(t, row_major(t.shape().size())), shape, strides_for(shape, row_major(3)));
}

}  // namespace

template <>
void compute(const kernel::Matmul& call) {
  const auto& [a, b, bias, out, mending] = call;
  if (out.numel() == 0) return;
  if (out.dtype() == DType::bfloat16 && !Gpu::of(out.device()).has_bfloat16) {
    const Tensor wide = allocate_like(out, DType::float32);
    launch(kernel::Matmul{widened(a), widened(b), bias, wide, mending});
    launch(kernel::Copy{wide, out});
    return;
  }
  if (bias.defined()) launch(kernel::Copy{bias, out});
  if (a.numel() > 0) {
    multiply(as_batch(a), as_batch(b), as_batch(out), bias.defined());
    if (mending != Mending::none) mend_product(a, b, bias, mending == Mending::absorbing, out);
  } else if (!bias.defined()) {
    launch(kernel::Fill{0, out});
  }
}

}  // namespace spool::cuda
