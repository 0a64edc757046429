// An index that is expanded along the inner dims picks whole rows, which then move as vectors.

#include <algorithm>
#include <cstring>

#include "cpu/moves/nest.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

/// Short rows that may be gone over several times are taken this many at once, to stay in the
/// cache.
constexpr std::int64_t most_rows = 256;

/// A short row goes in pieces, of which the last overlaps, since a call would take longer.
template <class T>
void copy_row(const T* from, std::int64_t count, T* to) {
  constexpr auto piece = static_cast<std::int64_t>(32 / sizeof(T));
  if (count < piece / 2 || count > 8 * piece) {
    std::copy_n(from, count, to);
  } else if (count < piece) {
    std::memcpy(to, from, 16);
    std::memcpy(to + count - (piece / 2), from + count - (piece / 2), 16);
  } else {
    for (std::int64_t i = 0; i + piece < count; i += piece) {
      std::memcpy(to + i, from + i, 32);
      asm("");  // Or the compiler would make the loop a call again.
    }
    std::memcpy(to + count - piece, from + count - piece, 32);
  }
}

template <class T>
void gather_run(const T* from, std::int64_t step, const std::int64_t* positions, Pair along,
                T* __restrict to, std::int64_t count) {
  if (along[0] == 1 && along[1] == 0 && count > 4) {
    copy_row(from + (*positions * step), count, to);
  } else if (along[0] == 0 && along[1] == 1 && step == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[positions[i]];
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = from[(i * along[0]) + (positions[i * along[1]] * step)];
  }
}

/// Each position picks a contiguous row that is so short that a loop over it would be most of the
/// work.
template <int Width, class T>
void gather_short_rows(const T* from, std::int64_t step, const std::int64_t* positions, Pair down,
                       T* __restrict to, std::int64_t rows) {
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* const row = from + (r * down[0]) + (positions[r * down[1]] * step);
    for (int i = 0; i < Width; ++i) to[(r * Width) + i] = row[i];
  }
}

/// For a few positions that every row shares, which makes this the longer loop.
template <class T>
void gather_column(const T* from, std::int64_t pitch, T* __restrict to, std::int64_t width,
                   std::int64_t rows) {
  for (std::int64_t r = 0; r < rows; ++r) to[r * width] = from[r * pitch];
}

/// `nest` runs over the index, and over the input but for the dim that has the stride `step`.
template <class T>
void gather_runs(const Nest<2>& nest, std::int64_t step, const T* input, const std::int64_t* index,
                 T* out, std::int64_t size) {
  parallel_for(size, elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    T* to = out + begin;
    const bool picks_rows = nest[0].strides == Pair{1, 0};
    nest.for_each_patch(
        begin, end, most_rows, [&](const auto& at, std::int64_t rows, std::int64_t count) {
          if (picks_rows && count >= 2 && count <= 4) {
            constexpr std::array of_width = {gather_short_rows<2, T>, gather_short_rows<3, T>,
                                             gather_short_rows<4, T>};
            of_width[count - 2](input + at[0], step, index + at[1], nest[1].strides, to, rows);
            to += rows * count;
            return;
          }
          if (nest[0].strides[0] == 0 && nest[1].strides[1] == 0 && count < 8 && count < rows) {
            for (std::int64_t i = 0; i < count; ++i)
              gather_column(input + at[0] + (index[at[1] + (i * nest[0].strides[1])] * step),
                            nest[1].strides[0], to + i, count, rows);
            to += rows * count;
            return;
          }
          for (std::int64_t r = 0; r < rows; ++r, to += count)
            gather_run(input + at[0] + (r * nest[1].strides[0]), step,
                       index + at[1] + (r * nest[1].strides[1]), nest[0].strides, to, count);
        });
  });
}

}  // namespace

void CpuBackend::gather(const Tensor& input, std::int64_t dim, const Tensor& index,
                        const Tensor& out) {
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
