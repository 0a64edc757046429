#include "core/lstm_cell.hpp"
#include "cpu/cpu_backend.hpp"
#include "cpu/packet_math.hpp"
#include "cpu/parallel.hpp"

namespace spool::cpu {

namespace {

template <class T>
LstmGates<Packet<T>> load_gates(const T* at, std::int64_t size, auto count) {
  return {load(at, count), load(at + size, count), load(at + (2 * size), count),
          load(at + (3 * size), count)};
}

template <class T>
void store_gates(T* at, std::int64_t size, const LstmGates<Packet<T>>& gates, auto count) {
  store(at, gates.input, count);
  store(at + size, gates.forget, count);
  store(at + (2 * size), gates.fresh, count);
  store(at + (3 * size), gates.output, count);
}

/// Calls `visit(offset in a state, offset in the gates, size of a state, count)` for each packet.
template <class T, class Visit>
void for_each_unit(const Tensor& state, const Visit& visit) {
  const std::int64_t size = state.shape()[1];
  parallel_for(state.shape()[0], grain_for(16 * size), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      for_each_packet<T>(size, [=](std::int64_t i, auto count) {
        visit((row * size) + i, (4 * row * size) + i, size, count);
      });
    }
  });
}

}  // namespace

void CpuBackend::lstm_step(const LstmStep& step, const Tensor& of_input, const Tensor& hidden) {
  with_real(hidden.dtype(), [&]<class T>(T) {
    for_each_unit<T>(hidden, [gates = address<T>(step.gates), more = address<T>(of_input),
                              cell = address<T>(step.cell), next = address<T>(step.next_cell),
                              h = address<T>(hidden)](std::int64_t at, std::int64_t first,
                                                      std::int64_t size, auto count) {
      const auto a = load_gates(gates + first, size, count);
      const auto b = load_gates(more + first, size, count);
      const auto active = decltype(a){a.input + b.input, a.forget + b.forget, a.fresh + b.fresh,
                                      a.output + b.output}
                              .activated();
      const Packet<T> c = active.next_cell(load(cell + at, count));
      store_gates(gates + first, size, active, count);
      store(next + at, c, count);
      store(h + at, active.hidden(c), count);
    });
  });
}

void CpuBackend::lstm_step_gradient(const LstmStep& step, const Tensor& doutput,
                                    const Tensor& dhidden, const Tensor& dcell,
                                    const Tensor& dgates) {
  with_real(dcell.dtype(), [&]<class T>(T) {
    for_each_unit<T>(
        dcell, [gates = address<T>(step.gates), cell = address<T>(step.cell),
                next = address<T>(step.next_cell), dy = address<T>(doutput),
                dh = address<T>(dhidden), dc = address<T>(dcell), out = address<T>(dgates)](
                   std::int64_t at, std::int64_t first, std::int64_t size, auto count) {
          Packet<T> carried = load(dc + at, count);
          store_gates(out + first, size,
                      load_gates(gates + first, size, count)
                          .gradient(load(cell + at, count), load(next + at, count),
                                    load(dy + at, count) + load(dh + at, count), carried),
                      count);
          store(dc + at, carried, count);
        });
  });
}

}  // namespace spool::cpu
