// Kernels that put values into a tensor without computing on others.

#include "cpu/cpu_backend.hpp"
#include "cpu/parallel.hpp"
#include "cpu/walk.hpp"

namespace spool::cpu {
namespace {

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
  const Dims order = memory_order(to);
  const Walk source(from, to.shape(), order);
  const Walk target(to, order);
  parallel_for(to.numel(), elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    if (void* direct = target.in_place(begin, end - begin, to.dtype())) {
      source.read(begin, end - begin, to.dtype(), direct);
    } else if (const void* direct = source.in_place(begin, end - begin, from.dtype())) {
      target.write(begin, end - begin, from.dtype(), direct);
    } else {
      Block<std::int64_t> buffer;  // Wide enough for any dtype.
      for (std::int64_t at = begin; at < end; at += block_size) {
        source.read(at, std::min(block_size, end - at), to.dtype(), buffer.data());
        target.write(at, std::min(block_size, end - at), to.dtype(), buffer.data());
      }
    }
  });
}

void CpuBackend::fill(Scalar value, const Tensor& out) {
  if (out.numel() == 0) return;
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
  } else {
    generate_into<double>(out, cost, [&](std::int64_t begin, std::int64_t count, double* values) {
      for (std::int64_t i = 0; i < count; i += 2) draw.reals((begin + i) / 2, values + i);
    });
  }
}

}  // namespace spool::cpu
