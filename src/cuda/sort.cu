// A merge sort in which each element finds its own next place: among the elements of a short run by
// counting those that come before it, and then in each merge by a binary search of the other run.
// Pairs of key and position are all distinct, so no two elements take one place.

#include <utility>

#include "core/sort_key.hpp"
#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

constexpr std::int64_t first_run = 32;

struct alignas(16) SortItem {
  std::int64_t key;
  std::int64_t position;

  __device__ bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// `count` elements, in lines of `length` that follow one another.
struct SortLines {
  std::int64_t count;
  Divisor length;

  /// Where the run that starts at `begin` ends.
  [[nodiscard]] __device__ std::int64_t end_of(std::int64_t begin, std::int64_t run) const {
    return begin + run < length ? begin + run : std::int64_t{length};
  }
};

template <class T>
__global__ void read_keys(const __grid_constant__ Sequence input, SortLines lines, bool descending,
                          SortItem* to) {
  for (const std::int64_t at : items(lines.count))
    to[at] = {sort_key(input.get<T>(at), descending), at % lines.length};
}

__global__ void sort_short_runs(const SortItem* from, SortLines lines, SortItem* to) {
  for (const std::int64_t at : items(lines.count)) {
    const std::int64_t line = at - (at % lines.length);
    const std::int64_t begin = (at - line) / first_run * first_run;
    const SortItem item = from[at];
    std::int64_t place = begin;
    for (std::int64_t i = begin; i < lines.end_of(begin, first_run); ++i)
      place += from[line + i] < item ? 1 : 0;
    to[line + place] = item;
  }
}

__global__ void merge_runs(const SortItem* from, SortLines lines, Divisor run, SortItem* to) {
  for (const std::int64_t at : items(lines.count)) {
    const std::int64_t line = at - (at % lines.length);
    const std::int64_t number = (at - line) / run;
    const std::int64_t other = (number % 2 == 0 ? number + 1 : number - 1) * run;
    const SortItem item = from[at];
    const std::int64_t before = count_while(lines.end_of(other, run) - other, [&](std::int64_t i) {
      return from[line + other + i] < item;
    });
    to[at - (number % 2 * run) + before] = item;
  }
}

__global__ void write_positions(const SortItem* from, std::int64_t length, Lines out,
                                std::int64_t* order) {
  for (const std::int64_t at : items(out.outer * out.length * out.inner)) {
    const std::int64_t line = (at / out.inner / out.length * out.inner) + (at % out.inner);
    order[at] = from[(line * length) + (at / out.inner % out.length)].position;
  }
}

}  // namespace

template <>
void compute(const kernel::Sort& call) {
  const auto& [input, dim, descending, order] = call;
  if (order.numel() == 0) return;
  const Device device = order.device();
  const SortLines lines = {input.numel(), input.shape()[dim]};
  const Grid grid = grid_for(lines.count);
  const Tensor room = scratch<SortItem>(2 * lines.count, device);
  auto* sorted = address<SortItem>(room);
  auto* spare = sorted + lines.count;
  enqueue(device, is_floating_point(input.dtype()) ? read_keys<double> : read_keys<std::int64_t>,
          grid, Sequence(input, with_innermost(input.shape().size(), dim)), lines, descending,
          spare);
  enqueue(device, sort_short_runs, grid, spare, lines, sorted);
  for (std::int64_t run = first_run; run < lines.length; run *= 2) {
    enqueue(device, merge_runs, grid, sorted, lines, run, spare);
    std::swap(sorted, spare);
  }
  enqueue(device, write_positions, grid_for(order.numel()), sorted, lines.length,
          lines_along(order.shape(), dim), address<std::int64_t>(order));
}

}  // namespace spool::cuda
