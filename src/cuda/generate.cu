// Kernels that compute each element from its position.

#include "cuda/array.hpp"

namespace spool::cuda {
namespace {

template <class T>
__global__ void count_up(T first, T step, Array out, std::int64_t size) {
  for (const std::int64_t i : items(size)) out.set(i, first + (static_cast<T>(i) * step));
}

__global__ void draw_integers(Draw draw, Array out, std::int64_t size) {
  for (const std::int64_t i : items(size)) out.set(i, draw.integer(i));
}

__global__ void draw_reals(Draw draw, Array out, std::int64_t size) {
  for (const std::int64_t pair : items((size + 1) / 2)) {
    double values[2];
    draw.reals(pair, values);
    out.set(2 * pair, values[0]);
    if ((2 * pair) + 1 < size) out.set((2 * pair) + 1, values[1]);
  }
}

}  // namespace

template <>
void compute(const kernel::Arange& call) {
  const auto& [start, step, out] = call;
  const auto count_in = [&]<class T>(T) {
    enqueue(out.device(), count_up<T>, grid_for(out.numel()), start.to<T>(), step.to<T>(),
            Array(out), out.numel());
  };
  if (start.dtype() == DType::float64 || step.dtype() == DType::float64) {
    count_in(0.0);
  } else {
    count_in(std::int64_t{0});
  }
}

template <>
void compute(const kernel::Random& call) {
  const auto& [draw, out] = call;
  const std::int64_t size = out.numel();
  if (draw.kind == Draw::Kind::integer) {
    enqueue(out.device(), draw_integers, grid_for(size), draw, Array(out), size);
  } else {
    enqueue(out.device(), draw_reals, grid_for(ceil_div(size, 2)), draw, Array(out), size);
  }
}

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(draw_integers));
}

}  // namespace spool::cuda
