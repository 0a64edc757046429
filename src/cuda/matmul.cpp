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

void product(const Tensor& a, const Tensor& b, const Tensor& bias, bool absorbs,
             const Tensor& out) {
  if (out.numel() == 0) return;
  Backend& backend = backend_for(out.device());
  if (out.dtype() == DType::bfloat16 && !Gpu::of(out.device()).has_bfloat16) {
    const Tensor wide = allocate_like(out, DType::float32);
    product(widened(a), widened(b), bias, absorbs, wide);
    backend.copy(wide, out);
    return;
  }
  if (bias.defined()) backend.copy(bias, out);
  if (a.numel() > 0) {
    multiply(as_batch(a), as_batch(b), as_batch(out), bias.defined());
    mend_product(a, b, bias, absorbs, out);
  } else if (!bias.defined()) {
    backend.fill(0, out);
  }
}

}  // namespace

void CudaBackend::matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  product(a, b, bias, false, out);
}

void CudaBackend::absorbing_matmul(const Tensor& a, const Tensor& b, const Tensor& out) {
  product(a, b, {}, true, out);
}

}  // namespace spool::cuda
