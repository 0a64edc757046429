// The libraries make a plain product, and a kernel then makes each element that is not finite
// again, term by term. So the host need not wait to learn whether there is one. That mends two
// things:
//
// - In an absorbing product, a term with a factor of 0 is 0 even if the other is NaN or infinite.
// - A sum that fits may have terms or partial sums that do not.

#include "core/total.hpp"
#include "cuda/image.hpp"
#include "cuda/mending.hpp"
#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

/// A sum of products that cannot overflow.
struct Terms {
  __device__ void add(double a, double b) {
    if (!absorbs || (a != 0 && b != 0)) sum += (a * unit) * (b * unit);
  }
  [[nodiscard]] __device__ bool is_nan() const { return formula::IsNan()(sum); }

  bool absorbs;
  double unit;
  double sum = 0;
};

struct MatrixTerms {
  __device__ void operator()(std::int64_t item, Terms& terms) const {
    const std::int64_t row = item / columns;
    const std::int64_t column = item % columns;
    if (bias.present()) terms.add(bias.get<double>(column), 1);
    for (std::int64_t k = 0; k < depth && !terms.is_nan(); ++k) {
      terms.add(a.get<double>((row * depth) + k),
                b.get<double>((((row / rows * depth) + k) * columns) + column));
    }
  }

  Sequence a;
  Sequence b;
  Array bias;
  std::int64_t rows, depth, columns;
};

/// The terms of any pass of a convolution. `w` is [out, tap, in].
struct PassTerms {
  __device__ void operator()(std::int64_t item, Terms& terms) const {
    if (writes == Pass::Writes::w) {
      of_weight(item, terms);
      return;
    }
    const Spot spot = element(writes == Pass::Writes::y ? y : x, item);
    if (bias.present()) terms.add(bias.get<double>(spot.channel), 1);
    writes == Pass::Writes::y ? of_y(spot, terms) : of_x(spot, terms);
  }

  __device__ void of_y(const Spot& out, Terms& terms) const {
    for (std::int64_t k = 0; k < window.taps() * ins && !terms.is_nan(); ++k) {
      Spot in = window.source(out, k / ins);
      in.channel = (out.channel / outs * ins) + (k % ins);
      if (x.contains(in.y, in.x)) terms.add(value(x, in), weight(out.channel, k / ins, k % ins));
    }
  }

  __device__ void of_x(const Spot& in, Terms& terms) const {
    window.for_each_reader(in, y, [&](Spot out, std::int64_t tap) {
      for (std::int64_t k = 0; k < outs && !terms.is_nan(); ++k) {
        out.channel = (in.channel / ins * outs) + k;
        terms.add(value(y, out), weight(out.channel, tap, in.channel % ins));
      }
    });
  }

  __device__ void of_weight(std::int64_t item, Terms& terms) const {
    const std::int64_t channel = item / ins / window.taps();
    for (std::int64_t pixel = 0; pixel < pixels && !terms.is_nan(); ++pixel) {
      const Spot out = element(y, (pixel * y.channels) + channel);
      Spot in = window.source(out, item / ins % window.taps());
      in.channel = (channel / outs * ins) + (item % ins);
      if (x.contains(in.y, in.x)) terms.add(value(x, in), value(y, out));
    }
  }

  __device__ static Spot element(const Images& images, std::int64_t item) {
    const std::int64_t pixel = item / images.channels;
    const std::int64_t row = pixel / images.width;
    return {row / images.height, row % images.height, pixel % images.width, item % images.channels,
            1};
  }
  __device__ static double value(const Images& images, const Spot& spot) {
    return images.array.get<double>(images.offset(spot));
  }
  [[nodiscard]] __device__ double weight(std::int64_t out, std::int64_t tap,
                                         std::int64_t in) const {
    return w.get<double>((((out * window.taps()) + tap) * ins) + in);
  }

  Pass::Writes writes;
  Slides window;
  Images x;
  Images y;
  Array w;
  Array bias;
  std::int64_t pixels;  ///< Of y.
  std::int64_t ins;     ///< In each group, like the next.
  std::int64_t outs;
};

template <class Source>
__global__ void sum_again(const __grid_constant__ Source source, bool absorbs, Array out,
                          std::int64_t count) {
  for (const std::int64_t item : items(count)) {
    if (formula::IsFinite()(out.get<float>(item)) || formula::IsFinite()(out.get<double>(item)))
      continue;
    Terms terms = {absorbs, factor_unit(out.dtype)};
    source(item, terms);
    const double sum = terms.sum / terms.unit / terms.unit;
    out.dtype == DType::float64 ? out.set(item, sum) : out.set(item, static_cast<float>(sum));
  }
}

template <class Source>
void mend(const Source& source, bool absorbs, const Tensor& out) {
  if (!absorbs && out.dtype() == DType::float16) return;  // Its products fit float32.
  enqueue(out.device(), sum_again<Source>, grid_for(out.numel()), source, absorbs, Array(out),
          out.numel());
}

}  // namespace

void mend_product(const Tensor& a, const Tensor& b, const Tensor& bias, bool absorbs,
                  const Tensor& out) {
  const Tensor shift = laid_out(bias, row_major(1));
  mend(MatrixTerms{Sequence(a), Sequence(b), Array(shift), a.shape()[-2], a.shape()[-1],
                   b.shape()[-1]},
       absorbs, out);
}

void mend_pass(const Pass& pass, const Tensor& bias) {
  const Shape& w = pass.w.shape();
  const Tensor shift = laid_out(bias, row_major(1));
  mend(PassTerms{pass.writes, Slides(pass.conv), Images(pass.x), Images(pass.y), Array(pass.w),
                 Array(shift), pass.y.numel() / w[0], w[1], w[0] / pass.conv.groups},
       pass.writes == Pass::Writes::w, pass.out());
}

}  // namespace spool::cuda
