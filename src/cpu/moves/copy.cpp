// Kernels that put values into a tensor without computing on others.

#include <cstring>
#include "cpu/moves/nest.hpp"
#include "cpu/moves/patch.hpp"
#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t widest_patch = 4096;

/// Runs shorter than a cache line are moved from this many rows at a time, so that the lines on
/// both sides are used up while they are near.
constexpr std::int64_t rows_of_runs = 8;

/// Whether loop 0 is such a run, and loop 1 is too short for a patch or jumps further than loop 2.
bool has_scattered_runs(const Nest<2>& nest, std::int64_t size) {
  return nest.depth() > 2 && nest[0].strides == Nest<2>::Offsets{1, 1} &&
         nest[0].size * size < cache_line &&
         (nest[1].size <= rows_of_runs ||
          (nest[2].strides[0] != 0 && std::abs(nest[2].strides[0]) < std::abs(nest[1].strides[0])));
}

/// Copies each run as two pieces, which may overlap. `Piece` is the fewest bytes that a run has.
template <std::size_t Piece>
void copy_runs(const Nest<2>& nest, std::int64_t size, const Tensor& from, const Tensor& to) {
  const auto rest = static_cast<std::size_t>(nest[0].size * size) - Piece;
  if constexpr (2 * Piece < cache_line) {
    if (rest >= Piece) return copy_runs<2 * Piece>(nest, size, from, to);
  }
  constexpr std::int64_t width = 256;
  const auto down = nest[1];
  const auto across = nest[2];
  const std::int64_t bands = ceil_div(down.size, rows_of_runs);
  const std::int64_t tiles = bands * ceil_div(across.size, width);
  const auto copy_tile = [&](std::int64_t task) {
    const std::int64_t row = task % bands * rows_of_runs;
    const std::int64_t column = task % tiles / bands * width;
    const auto start = nest.start(3, task / tiles);
    const auto corner = [&](std::size_t side) {
      return (start[side] + (row * down.strides[side]) + (column * across.strides[side])) * size;
    };
    const std::byte* const source = address(from) + corner(0);
    std::byte* const target = address(to) + corner(1);
    const std::int64_t rows = std::min(rows_of_runs, down.size - row);
    const std::int64_t columns = std::min(width, across.size - column);
    [=] {  // With copies of the strides, which no store of bytes can change.
      for (std::int64_t c = 0; c < columns; ++c) {
        for (std::int64_t r = 0; r < rows; ++r) {
          const auto* in = source + (((r * down.strides[0]) + (c * across.strides[0])) * size);
          auto* out = target + (((r * down.strides[1]) + (c * across.strides[1])) * size);
          std::memcpy(out, in, Piece);
          std::memcpy(out + rest, in + rest, Piece);
        }
      }
    }();
  };
  const std::int64_t slab = nest[0].size * down.size * across.size;
  parallel_for(to.numel() / slab * tiles, grain_for(slab / tiles),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t task = begin; task < end; ++task) copy_tile(task);
               });
}

/// What `Draw::reals` gives when a float holds all the digits, in a form that the compiler
/// vectorises.
[[gnu::flatten]] void draw_floats(const Draw draw, std::int64_t first_pair, std::int64_t pairs,
                                  float* values) {
  const float unit = std::ldexp(1.0F, -draw.digits);
  const auto real = [&](std::uint64_t bits) {
    return static_cast<float>(static_cast<std::int32_t>(static_cast<std::uint32_t>(bits >> 32U) >>
                                                        (32 - draw.digits))) *
           unit;
  };
  for (std::int64_t i = 0; i < pairs; ++i) {
    const Bits bits = philox(draw.seed, first_pair + i, draw.number);
    values[2 * i] = real(bits.first);
    values[(2 * i) + 1] = real(bits.second);
  }
}

/// Fills `out` in memory order. `generate(begin, count, values)` makes one block, which starts at
/// an even position and has room for a pair past its end.
template <class T, class Generate>
void generate_into(const Tensor& out, std::int64_t cost, const Generate& generate) {
  const Walk walk(out, memory_order(out));
  parallel_for(ceil_div(out.numel(), block_size), grain_for(cost * block_size),
               [&](std::int64_t first, std::int64_t last) {
                 Block<T> values;
                 for (std::int64_t begin = first * block_size; begin < last * block_size;
                      begin += block_size) {
                   const std::int64_t count = std::min(block_size, out.numel() - begin);
                   generate(begin, count, values.data());
                   walk.write(begin, count, dtype_of<T>, values.data());
                 }
               });
}

}  // namespace

void CpuBackend::copy(const Tensor& from, const Tensor& to) {
  if (to.numel() == 0) return;
  const Dims order = memory_order(to);
  const Shape strides = broadcast_strides(from, to.shape());
  Nest<2> nest;
  for (std::size_t i = order.size(); i-- > 0;)
    nest.add(to.shape()[order[i]], {strides[order[i]], to.strides()[order[i]]});
  const auto size = static_cast<std::int64_t>(element_size(to.dtype()));
  if (from.dtype() == to.dtype() && has_scattered_runs(nest, size)) {
    copy_runs<2>(nest, size, from, to);
    return;
  }
  // Patches span the dims along which each side is contiguous.
  for (int d = 2; d < nest.depth(); ++d) {
    if (nest[d].strides[0] == 1 && nest[0].strides[0] != 1) std::swap(nest[d], nest[1]);
  }
  const std::int64_t columns = nest[0].size;
  const std::int64_t rows = nest[1].size;
  const std::int64_t width = std::min(columns, widest_patch);
  const std::int64_t height = std::min(rows, round_up(elements_per_thread / 4 / width, 16));
  const std::int64_t bands = ceil_div(columns, width);
  const std::int64_t patches = bands * ceil_div(rows, height);
  const PatchCopy copy_patch = patch_copy(from.dtype(), to.dtype());
  parallel_for(
      to.numel() / rows / columns * patches, grain_for(width * height),
      [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t task = begin; task < end; ++task) {
          const std::int64_t row = task % patches / bands * height;
          const std::int64_t column = task % bands * width;
          const auto start = nest.start(2, task / patches);
          const auto patch = [&](const Tensor& t, std::size_t side) {
            const std::int64_t offset =
                start[side] + (row * nest[1].strides[side]) + (column * nest[0].strides[side]);
            return Patch{address(t) + (offset * static_cast<std::int64_t>(element_size(t.dtype()))),
                         nest[1].strides[side], nest[0].strides[side]};
          };
          copy_patch(patch(from, 0), patch(to, 1), std::min(height, nest[1].size - row),
                     std::min(width, nest[0].size - column));
        }
      });
}

void CpuBackend::fill(Scalar value, const Tensor& out) {
  if (out.numel() == 0) return;
  if (value.dtype() != DType::float64 && value.to<std::int64_t>() == 0) {
    const auto size = static_cast<std::int64_t>(element_size(out.dtype()));
    parallel_for(out.numel(), 2 * elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
      std::memset(address(out) + (begin * size), 0, (end - begin) * size);
    });
    return;
  }
  // The first element is set, and then copied to the others.
  store_scalar(value, out.dtype(), address(out));
  if (out.numel() > 1) copy(view_of(out, {}, {}), view_of(out, {out.numel() - 1}, {1}, 1));
}

void CpuBackend::arange(Scalar start, Scalar step, const Tensor& out) {
  const auto count_in = [&]<class T>(T first, T stride) {
    generate_into<T>(out, 1, [&](std::int64_t begin, std::int64_t count, T* values) {
      for (std::int64_t i = 0; i < count; ++i)
        values[i] = first + (static_cast<T>(begin + i) * stride);
    });
  };
  if (start.dtype() == DType::float64 || step.dtype() == DType::float64) {
    count_in(start.to<double>(), step.to<double>());
  } else {
    count_in(start.to<std::int64_t>(), step.to<std::int64_t>());
  }
}

void CpuBackend::random(const Draw& draw, const Tensor& out) {
  constexpr std::int64_t cost = 16;
  if (draw.kind == Draw::Kind::integer) {
    generate_into<std::int64_t>(out, cost,
                                [&](std::int64_t begin, std::int64_t count, std::int64_t* values) {
                                  for (std::int64_t i = 0; i < count; ++i)
                                    values[i] = draw.integer(begin + i);
                                });
  } else if (draw.kind == Draw::Kind::uniform && draw.digits <= 24) {
    generate_into<float>(out, cost / 4,
                         [draw](std::int64_t begin, std::int64_t count, float* values) {
                           draw_floats(draw, begin / 2, ceil_div(count, 2), values);
                         });
  } else {
    generate_into<double>(out, cost, [&](std::int64_t begin, std::int64_t count, double* values) {
      for (std::int64_t i = 0; i < count; i += 2) draw.reals((begin + i) / 2, values + i);
    });
  }
}

}  // namespace spool::cpu
