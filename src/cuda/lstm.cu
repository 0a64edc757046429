// An LSTM's step in one kernel, with a thread for each unit of each sample.

#include "core/lstm_cell.hpp"
#include "core/lstm_steps.hpp"
#include "cuda/cuda_backend.hpp"
#include "cuda/launch.hpp"

namespace spool::cuda {

namespace {

template <class T>
struct Units {
  explicit Units(const LstmStep& step)
      : count(step.cell.numel()),
        size(step.cell.shape()[1]),
        gates(address<T>(step.gates)),
        cell(address<T>(step.cell)),
        next_cell(address<T>(step.next_cell)) {}

  [[nodiscard]] __device__ LstmGates<T> read(const T* from, std::int64_t unit) const {
    from += unit + (unit / size * 3 * size);
    return {from[0], from[size], from[2 * size], from[3 * size]};
  }

  __device__ void write(T* to, std::int64_t unit, const LstmGates<T>& values) const {
    to += unit + (unit / size * 3 * size);
    to[0] = values.input;
    to[size] = values.forget;
    to[2 * size] = values.fresh;
    to[3 * size] = values.output;
  }

  std::int64_t count;
  Divisor size;
  T* gates;
  const T* cell;
  T* next_cell;
};

template <class T>
__global__ void step_units(Units<T> units, const T* of_input, T* hidden) {
  for (const std::int64_t i : items(units.count)) {
    const LstmGates<T> a = units.read(units.gates, i);
    const LstmGates<T> b = units.read(of_input, i);
    const LstmGates<T> active =
        LstmGates<T>{a.input + b.input, a.forget + b.forget, a.fresh + b.fresh, a.output + b.output}
            .activated();
    units.write(units.gates, i, active);
    units.next_cell[i] = active.next_cell(units.cell[i]);
    hidden[i] = active.hidden(units.next_cell[i]);
  }
}

template <class T>
__global__ void gradient_of_units(Units<T> units, const T* doutput, const T* dhidden, T* dcell,
                                  T* dgates) {
  for (const std::int64_t i : items(units.count)) {
    units.write(
        dgates, i,
        units.read(units.gates, i)
            .gradient(units.cell[i], units.next_cell[i], doutput[i] + dhidden[i], dcell[i]));
  }
}

void lstm_step(const LstmStep& step, const Tensor& of_input, const Tensor& hidden) {
  with_real(hidden.dtype(), [&]<class T>(T) {
    enqueue(hidden.device(), step_units<T>, grid_for(hidden.numel()), Units<T>(step),
            address<T>(of_input), address<T>(hidden));
  });
}

void lstm_step_gradient(const LstmStep& step, const Tensor& doutput, const Tensor& dhidden,
                        const Tensor& dcell, const Tensor& dgates) {
  with_real(dcell.dtype(), [&]<class T>(T) {
    enqueue(dcell.device(), gradient_of_units<T>, grid_for(dcell.numel()), Units<T>(step),
            address<T>(doutput), address<T>(dhidden), address<T>(dcell), address<T>(dgates));
  });
}

}  // namespace

template <>
void compute(const kernel::Lstm& call) {
  by_steps(call, lstm_step);
}

template <>
void compute(const kernel::LstmGradient& call) {
  by_steps(call, lstm_step_gradient);
}

}  // namespace spool::cuda
