// An index that is expanded along the inner dims picks whole rows, which then move as vectors.

#include <algorithm>

#include "cpu/moves/nest.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

template <class T>
void gather_run(const T* from, std::int64_t step, const std::int64_t* positions, Pair along,
                T* __restrict to, std::int64_t count) {
  if (along[0] == 1 && along[1] == 0 && count > 4) {
    std::copy_n(from + (*positions * step), count, to);
  } else if (along[0] == 0 && along[1] == 1 && step == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[positions[i]];
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = from[(i * along[0]) + (positions[i * along[1]] * step)];
  }
}

/// `nest` runs over the index, and over the input but for the dim that has the stride `step`.
template <class T>
void gather_runs(const Nest<2>& nest, std::int64_t step, const T* input, const std::int64_t* index,
                 T* out, std::int64_t size) {
  parallel_for(size, elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    T* to = out + begin;
    nest.for_each_patch(
        begin, end, size, [&](const auto& at, std::int64_t rows, std::int64_t count) {
          for (std::int64_t r = 0; r < rows; ++r, to += count)
            gather_run(input + at[0] + (r * nest[1].strides[0]), step,
                       index + at[1] + (r * nest[1].strides[1]), nest[0].strides, to, count);
        });
  });
}

}  // namespace

template <>
void compute(const kernel::Gather& call) {
  const auto& [input, dim, index, out] = call;
  if (out.numel() == 0) return;
  const Tensor positions = index.dtype() == DType::int64
                               ? index
                               : packed(index, row_major(index.shape().size()), DType::int64);
  Nest<2> nest;
  for (std::int64_t d = out.dim() - 1; d >= 0; --d)
    nest.add(out.shape()[d], {d == dim ? 0 : input.strides()[d], positions.strides()[d]});
  const auto move = [&]<class Bytes>(Bytes) {
    gather_runs(nest, input.strides()[dim], address<Bytes>(input), address<std::int64_t>(positions),
                address<Bytes>(out), out.numel());
  };
  switch (element_size(out.dtype())) {
    case 1: move(std::array<std::byte, 1>()); break;
    case 2: move(std::array<std::byte, 2>()); break;
    case 4: move(std::array<std::byte, 4>()); break;
    default: move(std::array<std::byte, 8>()); break;
  }
}

}  // namespace spool::cpu
