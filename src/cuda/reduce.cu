// A team of threads makes each result. With few results, their values are cut into pieces, and a
// second kernel combines the pieces. There are no atomics, so the order is fixed. Floats are summed
// in double, and float64 with its rounding errors kept.

#include <algorithm>

#include "core/total.hpp"
#include "cuda/strides.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

/// Enough that a short reduction is one launch.
constexpr std::int64_t reduced_per_thread = 16;

template <class T>
struct Summing {
  using Number = T;
  using State = WideTotal<T>;

  [[nodiscard]] __device__ State none() const { return {}; }
  [[nodiscard]] __device__ State one(T value, std::int64_t /*position*/) const {
    return State::of(value);
  }
  __device__ State operator()(State a, State b) const { return a + b; }
  __device__ void write(const Array& out, std::int64_t at, State total) const {
    if constexpr (std::is_floating_point_v<T>) {
      out.set(at, total.over(divisor));
    } else {
      out.set(at, total.value());
    }
  }

  double divisor = 1;
};

/// Finds the first NaN, or else the first extreme value.
template <class T>
struct Searching {
  using Number = T;
  struct State {
    T value;
    std::int64_t position;
  };

  [[nodiscard]] __device__ State none() const { return {0, -1}; }
  [[nodiscard]] __device__ State one(T value, std::int64_t position) const {
    return {value, position};
  }
  __device__ State operator()(State a, State b) const {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    const State early = a.position < b.position ? a : b;
    const State late = a.position < b.position ? b : a;
    const bool holds = largest ? late.value <= early.value : late.value >= early.value;
    return holds || early.value != early.value ? early : late;
  }
  __device__ void write(const Array& out, std::int64_t at, State best) const {
    gives_position ? out.set(at, best.position) : out.set(at, best.value);
  }

  bool largest;
  bool gives_position;
};

struct Problem {
  Array input;
  Array out;
  Strides<2> kept;  ///< In the input and the output.
  Strides<1> reduced;
  std::int64_t side_by_side = 1;  ///< The kept elements that lie inside every reduced dim.
};

/// Writes the results or, if it is not null, `partial` [results, pieces].
template <class Method>
__global__ void reduce_values(const __grid_constant__ Problem p, Teams teams, Method method,
                              typename Method::State* partial) {
  for (const std::int64_t result : teams.results(p.kept.count)) {
    const bool exists = result < p.kept.count;
    const auto at = p.kept.offsets(exists ? result : 0);
    auto state = method.none();
    for (const std::int64_t i : teams.share_of_piece(exists ? p.reduced.count : 0)) {
      const auto value =
          p.input.get<typename Method::Number>(at.of[0] + p.reduced.offsets(i).of[0]);
      state = method(state, method.one(value, i));
    }
    state = teams.combine(state, method);
    if (!exists || !teams.leads()) continue;
    if (partial != nullptr) {
      partial[(result * gridDim.y) + blockIdx.y] = state;
    } else {
      method.write(p.out, at.of[1], state);
    }
  }
}

template <class Method>
__global__ void reduce_pieces(const __grid_constant__ Problem p, Teams teams, Method method,
                              const typename Method::State* partial, int pieces) {
  for (const std::int64_t result : teams.results(p.kept.count)) {
    const bool exists = result < p.kept.count;
    auto state = method.none();
    for (const std::int64_t piece : teams.share(0, exists ? pieces : 0))
      state = method(state, partial[(result * pieces) + piece]);
    state = teams.combine(state, method);
    if (exists && teams.leads()) method.write(p.out, p.kept.offsets(result).of[1], state);
  }
}

template <class Method>
void run(Device device, const Problem& p, Method method) {
  using State = typename Method::State;
  const Teams teams(p.reduced.count, p.side_by_side);
  Grid grid = teams.grid_for(p.kept.count);
  grid.pieces = pieces_for(p.reduced.count, teams, grid, reduced_per_thread);
  if (grid.pieces == 1)
    return enqueue(device, reduce_values<Method>, grid, p, teams, method, nullptr);

  const Tensor partial = scratch<State>(p.kept.count * grid.pieces, device);
  enqueue(device, reduce_values<Method>, grid, p, teams, method, address<State>(partial));
  const Teams finishers(grid.pieces);
  enqueue(device, reduce_pieces<Method>, finishers.grid_for(p.kept.count), p, finishers, method,
          address<State>(partial), grid.pieces);
}

/// Positions are counted in row-major order. Other reductions may read in the order of memory.
Problem arrange(const Tensor& input, const Dims& dims, const Tensor& out, bool counts_positions) {
  Problem p = {.input = Array(input), .out = Array(out), .kept = {}, .reduced = {}};
  const Dims order = memory_order(input);
  Dims reduced;
  for (std::size_t i = order.size(); i-- > 0;) {
    const std::int64_t dim = order[i];
    if (input.shape()[dim] == 1) continue;
    if (std::ranges::find(dims, dim) != dims.end()) {
      reduced.push_back(dim);
      continue;
    }
    p.kept.add(input.shape()[dim], {input.strides()[dim], out.strides()[dim]});
    if (reduced.empty()) p.side_by_side = p.kept.count;
  }
  for (std::size_t i = 0; i < (counts_positions ? dims : reduced).size(); ++i) {
    const std::int64_t dim = counts_positions ? dims[dims.size() - 1 - i] : reduced[i];
    p.reduced.add(input.shape()[dim], {input.strides()[dim]});
  }
  return p;
}

}  // namespace

template <>
void compute(const kernel::Reduce& call) {
  const auto& [reducer, input, dims, out] = call;
  if (input.numel() == 0) {
    launch(kernel::Fill{0, out});
    return;
  }
  const bool gives_position = reducer == Reducer::argmax || reducer == Reducer::argmin;
  const Problem p = arrange(input, dims, out, gives_position);
  if (reducer == Reducer::sum) {
    with_number(input.dtype(), [&]<class T>(T) { run(out.device(), p, Summing<T>()); });
    return;
  }
  const auto search_in = [&]<class T>(T) {
    run(out.device(), p,
        Searching<T>{reducer == Reducer::max || reducer == Reducer::argmax, gives_position});
  };
  is_floating_point(input.dtype()) ? search_in(0.0) : search_in(std::int64_t{0});
}

template <>
void compute(const kernel::Average& call) {
  const auto& [input, dims, divisor, out] = call;
  const Problem p = arrange(input, dims, out, false);
  with_real(input.dtype(), [&]<class T>(T) { run(out.device(), p, Summing<T>{divisor}); });
}

}  // namespace spool::cuda
