// The libraries make a plain product, and a kernel then makes each element that is not finite
// again, term by term. So the host need not wait to learn whether there is one. That mends two
// things:
//
// - In an absorbing product, a term with a factor of 0 is 0 even if the other is NaN or infinite.
// - A sum that fits may have terms or partial sums that do not.
//
// The same pass adds a convolution's bias.

#include "core/total.hpp"
#include "cuda/convolution.hpp"
#include "cuda/image.hpp"
#include "cuda/products.hpp"
#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

/// A sum of products that cannot overflow. They are rounded, not fused, so that opposite ones
/// cancel.
struct Terms {
  __device__ void add(double a, double b) {
    if (!absorbs || (a != 0 && b != 0)) sum += __dmul_rn(a * unit, b * unit);
  }
  [[nodiscard]] __device__ bool is_nan() const { return formula::IsNan()(sum); }

  bool absorbs;
  double unit;
  double sum = 0;
};

struct MatrixTerms {
  MatrixTerms() = default;
  explicit MatrixTerms(const Product& p)
      : b(p.b), depth(p.a.shape()[-1]), b_step(p.b.strides()[-2]) {
    const Tensor& left = p.exact.defined() ? p.exact : p.a;
    a = Array(left);
    a_step = left.strides()[-1];
    const Shape a_strides = with_size(left.strides(), -1, 0);
    const Shape b_strides = with_size(p.b.strides(), -2, 0);
    const Dims order = memory_order(p.out);
    for (std::size_t i = order.size(); i-- > 0;)
      starts.add(p.out.shape()[order[i]], {a_strides[order[i]], b_strides[order[i]]});
  }

  __device__ void operator()(std::int64_t at, Terms& terms) const {
    const auto first = starts.offsets(at);
    for (std::int64_t k = 0; k < depth && !terms.is_nan(); ++k)
      terms.add(a.get<double>(first.of[0] + (k * a_step)),
                b.get<double>(first.of[1] + (k * b_step)));
  }

  Array a, b;
  std::int64_t depth = 0, a_step = 0, b_step = 0;
  Strides<2> starts;  ///< Of the row and the column behind each result.
};

/// The terms of any pass of a convolution. `w` is [out, tap, in], and the others [pixel, channel].
struct PassTerms {
  PassTerms() = default;
  explicit PassTerms(const Pass& pass)
      : writes(pass.writes),
        x(pass.x),
        w(pass.w),
        y(pass.y),
        x_channels(pass.x.shape()[1]),
        y_channels(pass.y.shape()[1]),
        ins(pass.w.shape()[1]),
        outs(y_channels / pass.conv.groups),
        taps(pass.w.numel() / y_channels / ins),
        pixels(pass.y.numel() / y_channels),
        axes(static_cast<int>(pass.x.dim()) - 2) {
    for (int a = 0; a < axes; ++a) {
      slides[a] = Slide(pass.conv.from_last(a));
      x_sizes[a] = pass.x.shape()[-1 - a];
      y_sizes[a] = pass.y.shape()[-1 - a];
    }
  }

  __device__ void operator()(std::int64_t at, Terms& terms) const {
    const bool of_x = writes == Pass::Writes::x;
    const bool of_w = writes == Pass::Writes::w;
    const Divisor& channels = of_x ? x_channels : y_channels;
    const Divisor& summed = of_x ? outs : ins;
    const std::int64_t channel = of_w ? at / ins / taps : at % channels;
    for (std::int64_t k = 0; k < (of_w ? pixels : taps * summed) && !terms.is_nan(); ++k) {
      const std::int64_t tap = of_w ? at / ins % taps : k / summed;
      const std::int64_t own = of_w ? k : at / channels;
      const std::int64_t other = partner(own, tap, of_x);
      if (other < 0) continue;
      const std::int64_t out = of_x ? (channel / ins * outs) + (k % outs) : channel;
      const std::int64_t in = (of_x ? channel : (of_w ? at : k)) % ins;
      const std::int64_t in_x = ((of_x ? own : other) * x_channels) + (out / outs * ins) + in;
      const std::int64_t in_y = ((of_x ? other : own) * y_channels) + out;
      terms.add(of_x ? y.get<double>(in_y) : x.get<double>(in_x),
                of_w ? y.get<double>(in_y) : w.get<double>((((out * taps) + tap) * ins) + in));
    }
  }

  /// The pixel that a tap joins to this one, of x or of y; or -1 if there is none.
  [[nodiscard]] __device__ std::int64_t partner(std::int64_t pixel, std::int64_t tap,
                                                bool is_of_x) const {
    std::int64_t found = 0;
    std::int64_t step = 1;
    for (int a = 0; a < axes; ++a) {
      const Slide& s = slides[a];
      const Divisor& size = is_of_x ? x_sizes[a] : y_sizes[a];
      const std::int64_t other_size = is_of_x ? y_sizes[a] : x_sizes[a];
      std::int64_t place = is_of_x ? (pixel % size) - s.source(0, tap % s.taps)
                                   : s.source(pixel % size, tap % s.taps);
      if (is_of_x && place >= 0) place = place % s.stride == 0 ? place / s.stride : -1;
      if (place < 0 || place >= other_size) return -1;
      found += place * step;
      step *= other_size;
      pixel = pixel / size;
      tap = tap / s.taps;
    }
    return found + (pixel * step);
  }

  Pass::Writes writes{};
  Array x, w, y;
  Divisor x_channels, y_channels;
  Divisor ins, outs;  ///< In each group.
  Divisor taps;
  std::int64_t pixels = 0;  ///< Of y.
  int axes = 0;
  Slide slides[3];  ///< These are innermost first.
  Divisor x_sizes[3], y_sizes[3];
};

/// One result to look through, whose innermost dim has `channels`.
template <class Source>
struct Job {
  Source source;
  bool absorbs = false;
  bool trusts_infinity = false;
  Array out;
  std::int64_t count = 0;
  Array bias;
  bool lacks_bias = false;
  Divisor channels;
};

/// Each piece of the grid takes one job.
template <class Access, class Source>
__global__ void sum_again(const __grid_constant__ Pack<Job<Source>, 3> jobs) {
  const Job<Source>& job = jobs[static_cast<int>(blockIdx.y)];
  const Steps offsets = items(job.count / Access::width).times(Access::width);
  bool are_finite = true;
  each_pack<Access>(offsets, job.out, [&](std::int64_t at, auto values) {
    if (job.lacks_bias) {
      const auto bias = Access::load(job.bias, at % job.channels).values();
      for (int i = 0; i < Access::width; ++i) values[i] += bias[i];
      Access::store(job.out, at, values);
    }
    for (const auto value : values.lanes) are_finite = are_finite && formula::IsFinite()(value);
  });
  if (are_finite) return;
  for (const std::int64_t first : offsets) {
#pragma unroll 1
    for (std::int64_t at = first; at < first + Access::width; ++at) {
      const auto value = Access::get(job.out, at);
      if (job.trusts_infinity ? value == value : formula::IsFinite()(value)) continue;
      Terms terms = {job.absorbs, factor_unit(job.out.dtype)};
      if (job.bias.present()) terms.add(job.bias.template get<double>(at % job.channels), 1);
      job.source(at, terms);
      Access::set(job.out, at,
                  static_cast<typename Access::Real>(terms.sum / terms.unit / terms.unit));
    }
  }
}

template <class Source>
void run_jobs(Device device, const std::vector<Job<Source>>& jobs) {
  if (jobs.empty()) return;
  Pack<Job<Source>, 3> all = {};
  std::ranges::copy(jobs, all.lanes);
  std::vector<Array> arrays;
  std::int64_t run = 0;
  std::int64_t longest = 0;
  for (const Job<Source>& job : jobs) {
    arrays.insert(arrays.end(), {job.out, job.lacks_bias ? job.bias : Array()});
    run = std::gcd(run, job.lacks_bias ? std::int64_t{job.channels} : job.count);
    longest = std::max(longest, job.count);
  }
  with_access(run, arrays, [&]<class Access>(Access) {
    Grid grid = grid_for(longest / Access::width, 4);
    grid.pieces = static_cast<int>(jobs.size());
    enqueue(device, sum_again<Access, Source>, grid, all);
  });
}

/// Products of float16 fit float32, in which they are summed.
bool can_overflow(const Tensor& out) { return out.dtype() != DType::float16; }

}  // namespace

void mend(std::span<const Product> products) {
  std::vector<Job<MatrixTerms>> jobs;
  for (const Product& p : products) {
    const bool absorbs = p.mending == Mending::absorbing;
    if (absorbs || (p.mending == Mending::overflow && can_overflow(p.out)))
      jobs.push_back({MatrixTerms(p), absorbs, !can_overflow(p.out) && !p.exact.defined(),
                      Array(p.out), p.out.numel(), Array(p.bias), false, p.out.shape()[-1]});
  }
  run_jobs(products.front().out.device(), jobs);
}

void finish(std::span<const Pass> passes, const Tensor& bias) {
  std::vector<Job<PassTerms>> jobs;
  for (const Pass& pass : passes) {
    const Tensor& out = pass.out();
    const bool absorbs = pass.writes == Pass::Writes::w;
    if (absorbs || bias.defined() || can_overflow(out))
      jobs.push_back({PassTerms(pass), absorbs, !can_overflow(out) && !bias.defined(), Array(out),
                      out.numel(), Array(bias), bias.defined(), out.shape()[1]});
  }
  run_jobs(passes.front().x.device(), jobs);
}

}  // namespace spool::cuda
