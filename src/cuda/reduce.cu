// A team of threads makes each result, in a fixed order. Floats are summed in double, and float64
// with its rounding errors kept.

#include <algorithm>

#include "core/total.hpp"
#include "cuda/strides.hpp"
#include "cuda/team.hpp"

namespace spool::cuda {
namespace {

template <class T>
struct Summing {
  using State = WideTotal<T>;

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
  struct State {
    T value;
    std::int64_t place;  ///< Counted from 1, so that 0 is no value.
  };

  [[nodiscard]] __device__ State one(T value, std::int64_t position) const {
    return {value, position + 1};
  }
  __device__ State operator()(State a, State b) const {
    if (a.place == 0 || b.place == 0) return a.place == 0 ? b : a;
    const State early = a.place < b.place ? a : b;
    const State late = a.place < b.place ? b : a;
    const bool holds = largest ? late.value <= early.value : late.value >= early.value;
    return holds || early.value != early.value ? early : late;
  }
  __device__ void write(const Array& out, std::int64_t at, State best) const {
    gives_position ? out.set(at, best.place - 1) : out.set(at, best.value);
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

/// A pack's lanes are neighbouring results if those lie side by side, and else values of one
/// result.
template <class Access, class Method>
__global__ void reduce_values(const __grid_constant__ Problem p, Split split, Method method) {
  const bool apart = p.side_by_side > 1;
  for (const std::int64_t result : split.results()) {
    const std::int64_t first = apart ? result * Access::width : result;
    const std::int64_t start = p.kept.offsets(first).of[0];
    Pack<typename Method::State, Access::width> states = {};
    in_flight(
        split.share(result).times(apart ? 1 : Access::width),
        [&](std::int64_t i) { return Access::load(p.input, start + p.reduced.offsets(i).of[0]); },
        [&](std::int64_t i, const typename Access::Loaded& loaded) {
          const auto values = loaded.values();
          for (int k = 0; k < Access::width; ++k)
            states[k] = method(states[k], method.one(values[k], apart ? i : i + k));
        });
    split.join(result, states, apart, method, [&](int lane, const typename Method::State& total) {
      method.write(p.out, p.kept.offsets(first + lane).of[1], total);
    });
  }
}

/// Runs the method that `method_for(T())` gives.
template <class MethodFor>
void run(Device device, const Problem& p, const MethodFor& method_for) {
  const bool apart = p.side_by_side > 1;
  const auto reduce_by = [&]<class Access>(Access) {
    const auto method = method_for(typename Access::Real());
    using Method = std::remove_const_t<decltype(method)>;
    const int across = apart ? Access::width : 1;
    Split split(p.kept.count / across, p.reduced.count * across / Access::width,
                p.side_by_side / across, across);
    const Tensor room = split.room<Pack<typename Method::State, Access::width>>(device);
    enqueue(device, reduce_values<Access, Method>, split.grid, p, split, method);
  };
  if (!is_floating_point(p.input.dtype)) return reduce_by(Untyped<std::int64_t>());
  with_access(apart ? std::gcd(p.kept.run(0), p.reduced.common_step(0))
                    : std::gcd(p.reduced.run(0), p.kept.common_step(0)),
              {&p.input, 1}, reduce_by);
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
  const bool largest = reducer == Reducer::max || reducer == Reducer::argmax;
  if (reducer == Reducer::sum) {
    run(out.device(), p, []<class T>(T) { return Summing<T>(); });
  } else {
    run(out.device(), p, [&]<class T>(T) { return Searching<T>{largest, gives_position}; });
  }
}

template <>
void compute(const kernel::Average& call) {
  const auto& [input, dims, divisor, out] = call;
  run(out.device(), arrange(input, dims, out, false),
      [&]<class T>(T) { return Summing<T>{divisor}; });
}

}  // namespace spool::cuda
