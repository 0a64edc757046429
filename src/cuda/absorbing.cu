// In an absorbing product, a term with a factor of 0 is 0 even if the other factor is NaN or
// infinite. The libraries make the plain product, and a kernel then makes each NaN in it again,
// term by term. So the host need not wait to learn whether there is one.

#include "cuda/convolution.hpp"
#include "cuda/image.hpp"
#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

/// Replaces element `at` of `out`, if it is NaN, by the sum of `term(i)` for `i` below `count`.
template <class Term>
__device__ void sum_again(const Array& out, std::int64_t at, std::int64_t count, const Term& term) {
  if (!formula::IsNan()(out.get<float>(at))) return;
  double sum = 0;
  for (std::int64_t i = 0; i < count && !formula::IsNan()(sum); ++i) sum += term(i);
  out.dtype == DType::float64 ? out.set(at, sum) : out.set(at, static_cast<float>(sum));
}

struct Factors {
  Sequence a;
  Sequence b;
  std::int64_t rows, depth, columns;
};

__global__ void absorb_products(const __grid_constant__ Factors f, Array out, std::int64_t count) {
  for (const std::int64_t item : items(count)) {
    sum_again(out, item, f.depth, [&](std::int64_t k) {
      const std::int64_t row = item / f.columns;
      const std::int64_t row_of_b = (row / f.rows * f.depth) + k;
      return formula::AbsorbingMultiply()(
          f.a.get<double>((row * f.depth) + k),
          f.b.get<double>((row_of_b * f.columns) + (item % f.columns)));
    });
  }
}

struct FilterTerms {
  Slides window;
  Images x;
  Images y;
  std::int64_t pixels;  ///< Of y.
  std::int64_t ins;     ///< In each group, like the next.
  std::int64_t outs;
};

/// `w` is [out, tap, in].
__global__ void absorb_filters(FilterTerms f, Array w, std::int64_t count) {
  for (const std::int64_t item : items(count)) {
    sum_again(w, item, f.pixels, [&](std::int64_t pixel) {
      const std::int64_t row = pixel / f.y.width;
      const Spot out = {row / f.y.height, row % f.y.height, pixel % f.y.width,
                        item / f.ins / f.window.taps(), 1};
      Spot in = f.window.source(out, item / f.ins % f.window.taps());
      in.channel = (out.channel / f.outs * f.ins) + (item % f.ins);
      if (!f.x.contains(in.y, in.x)) return 0.0;
      return formula::AbsorbingMultiply()(f.x.array.get<double>(f.x.offset(in)),
                                          f.y.array.get<double>(f.y.offset(out)));
    });
  }
}

}  // namespace

void CudaBackend::absorbing_matmul(const Tensor& a, const Tensor& b, const Tensor& out) {
  matmul(a, b, {}, out);
  if (a.numel() == 0 || b.numel() == 0) return;
  const Factors f = {Sequence(a), Sequence(b), a.shape()[-2], a.shape()[-1], b.shape()[-1]};
  launch(out.device(), absorb_products, grid_for(out.numel()), f, Array(out), out.numel());
}

void make_absorbing(const Pass& pass) {
  const Shape& w = pass.w.shape();
  const FilterTerms f = {Slides(pass.conv),     Images(pass.x), Images(pass.y),
                         pass.y.numel() / w[0], w[1],           w[0] / pass.conv.groups};
  launch(pass.w.device(), absorb_filters, grid_for(pass.w.numel()), f, Array(pass.w),
         pass.w.numel());
}

}  // namespace spool::cuda
