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

template <>
void compute(const kernel::Copy& call) {
  const auto& [from, to] = call;
  if (to.numel() == 0) return;
  settle(from);  // Here, where that has all the threads.
  settle(to);
  const Dims order = memory_order(to);
  const Shape strides = broadcast_strides(from, to.shape());
  Nest<2> nest;
  for (std::size_t i = order.size(); i-- > 0;)
    nest.add(to.shape()[order[i]], {strides[order[i]], to.strides()[order[i]]});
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

template <>
void compute(const kernel::Transfer& call) {
  launch(kernel::Copy{call.from, call.out});
}

template <>
void compute(const kernel::Fill& call) {
  const auto& [value, out] = call;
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
  if (out.numel() > 1)
    launch(kernel::Copy{view_of(out, {}, {}), view_of(out, {out.numel() - 1}, {1}, 1)});
}

template <>
void compute(const kernel::Arange& call) {
  const auto& [start, step, out] = call;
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

template <>
void compute(const kernel::Random& call) {
  const auto& [draw, out] = call;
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
