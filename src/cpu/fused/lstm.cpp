// Where the weight fits in a core's cache, each thread takes some samples through the whole
// sequence, and waits for no other. While a product runs, the memory that the next step needs is
// fetched.

#include "core/lstm_cell.hpp"
#include "core/lstm_steps.hpp"
#include "cpu/products/gemm.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet_math.hpp"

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

/// One time of some samples, whose states have `size` units.
template <class T>
struct Cells {
  /// Calls `visit(offset in a state, offset in the gates, count)` for each packet.
  template <class Visit>
  void for_each(std::int64_t samples, const Visit visit) const {
    for (std::int64_t row = 0; row < samples * size; row += size)
      for_each_packet<T>(size,
                         [=](std::int64_t i, auto count) { visit(row + i, (4 * row) + i, count); });
  }

  [[gnu::flatten]] void advance(std::int64_t samples, const T* of_input, T* hidden) const {
    // In one loop, the chain from the gates to the hidden state would be too long to overlap with
    // the next.
    for_each(samples, [=, *this](std::int64_t at, std::int64_t first, auto count) {
      const auto a = load_gates(gates + first, size, count);
      const auto b = load_gates(of_input + first, size, count);
      const auto active = decltype(a){a.input + b.input, a.forget + b.forget, a.fresh + b.fresh,
                                      a.output + b.output}
                              .activated();
      store_gates(gates + first, size, active, count);
      store(next + at, active.next_cell(load(cell + at, count)), count);
    });
    for_each(samples, [=, *this](std::int64_t at, std::int64_t first, auto count) {
      store(hidden + at, load_gates(gates + first, size, count).hidden(load(next + at, count)),
            count);
    });
  }

  [[gnu::flatten]] void go_back(std::int64_t samples, const T* doutput, const T* dhidden, T* dcell,
                                T* dgates) const {
    for_each(samples, [=, *this](std::int64_t at, std::int64_t first, auto count) {
      Packet<T> carried = load(dcell + at, count);
      store_gates(dgates + first, size,
                  load_gates(gates + first, size, count)
                      .gradient(load(cell + at, count), load(next + at, count),
                                load(doutput + at, count) + load(dhidden + at, count), carried),
                  count);
      store(dcell + at, carried, count);
    });
  }

  std::int64_t size;
  T* gates;
  T* cell;
  T* next;
};

/// A sample's row of a matrix, or of one time in a sequence of them.
template <class T>
T* row_of(const Tensor& t, std::int64_t sample, std::int64_t time = 0) {
  return address<T>(t) + (((time * t.shape()[-2]) + sample) * t.shape()[-1]);
}

template <class T>
Cells<T> cells_of(const LstmStep& step, std::int64_t sample) {
  return {step.cell.shape()[1], row_of<T>(step.gates, sample), row_of<T>(step.cell, sample),
          row_of<T>(step.next_cell, sample)};
}

template <class T>
Cells<T> cells_of(const LstmHistory& h, std::int64_t sample, std::int64_t time) {
  return {h.cells.shape()[2], row_of<T>(h.gates, sample, time),
          row_of<T>(h.cells, sample, h.before(time)), row_of<T>(h.cells, sample, h.after(time))};
}

/// With fewer, a thread's products would be waiting for the weight.
constexpr std::int64_t fewest_samples = 4;

bool suits_whole_sequences(const LstmHistory& history, const Tensor& weight) {
  constexpr std::size_t cached_bytes = 1 << 20;
  return history.gates.shape()[1] >= fewest_samples && weight.is_contiguous() &&
         weight.numel() * element_size(weight.dtype()) <= cached_bytes;
}

/// Calls `run(first sample, samples, product)` for each thread's share. `product(a, c, prefetch)`
/// multiplies that many rows by `weight`.
template <class T, class Run>
void for_each_share(const LstmHistory& history, const Tensor& weight, const Run& run) {
  const std::int64_t depth = weight.shape()[0];
  const std::int64_t width = weight.shape()[1];
  const Matrix<T> b = {address<T>(weight), Axis(depth, width), Axis(width, 1)};
  const std::int64_t grain = grain_for(history.length() * weight.numel(), products_per_thread);
  parallel_for(history.gates.shape()[1], std::max(grain, fewest_samples),
               [&](std::int64_t begin, std::int64_t end) {
                 const std::int64_t samples = end - begin;
                 run(begin, samples, [&](const T* a, T* c, PrefetchQueue& prefetch) {
                   gemm<T>({a, Axis(samples, depth), Axis(depth, 1)}, b, nullptr, c,
                           Axis(samples, width), &prefetch);
                   prefetch.clear();
                 });
               });
}

void lstm_step(const LstmStep& step, const Tensor& of_input, const Tensor& hidden) {
  with_real(hidden.dtype(), [&]<class T>(T) {
    parallel_for(hidden.shape()[0], grain_for(16 * hidden.shape()[1]),
                 [&](std::int64_t begin, std::int64_t end) {
                   cells_of<T>(step, begin)
                       .advance(end - begin, row_of<T>(of_input, begin), row_of<T>(hidden, begin));
                 });
  });
}

void lstm_step_gradient(const LstmStep& step, const Tensor& doutput, const Tensor& dhidden,
                        const Tensor& dcell, const Tensor& dgates) {
  with_real(dcell.dtype(), [&]<class T>(T) {
    parallel_for(dcell.shape()[0], grain_for(16 * dcell.shape()[1]),
                 [&](std::int64_t begin, std::int64_t end) {
                   cells_of<T>(step, begin)
                       .go_back(end - begin, row_of<T>(doutput, begin), row_of<T>(dhidden, begin),
                                row_of<T>(dcell, begin), row_of<T>(dgates, begin));
                 });
  });
}

}  // namespace

template <>
void compute(const kernel::Lstm& call) {
  const auto& [history, of_input, weight] = call;
  if (!suits_whole_sequences(history, weight)) {
    by_steps(call, lstm_step);
    return;
  }
  with_real(weight.dtype(), [&]<class T>(T) {
    for_each_share<T>(
        history, weight, [&](std::int64_t first, std::int64_t samples, const auto& product) {
          PrefetchQueue prefetch;
          for (std::int64_t turn = 0; turn < history.length(); ++turn) {
            const std::int64_t time = history.time(turn);
            const Cells<T> cells = cells_of<T>(history, first, time);
            const T* const more = row_of<T>(of_input, first, time);
            T* const hidden = row_of<T>(history.hiddens, first, history.after(time));
            const std::int64_t units = samples * cells.size;
            prefetch.add(more, 4 * units);
            prefetch.add(cells.next, units);
            prefetch.add(hidden, units);
            if (turn + 1 < history.length())
              prefetch.add(row_of<T>(history.gates, first, history.time(turn + 1)), 4 * units);
            product(row_of<T>(history.hiddens, first, history.before(time)), cells.gates, prefetch);
            cells.advance(samples, more, hidden);
          }
        });
  });
}

template <>
void compute(const kernel::LstmGradient& call) {
  const auto& [history, weight, gradients] = call;
  if (!suits_whole_sequences(history, weight)) {
    by_steps(call, lstm_step_gradient);
    return;
  }
  with_real(weight.dtype(), [&]<class T>(T) {
    for_each_share<T>(history, weight,
                      [&](std::int64_t first, std::int64_t samples, const auto& product) {
                        T* const dhidden = row_of<T>(gradients.hidden, first);
                        PrefetchQueue prefetch;
                        for (std::int64_t turn = history.length() - 1; turn >= 0; --turn) {
                          const std::int64_t time = history.time(turn);
                          T* const dgates = row_of<T>(gradients.gates, first, time);
                          cells_of<T>(history, first, time)
                              .go_back(samples, row_of<T>(gradients.outputs, first, time), dhidden,
                                       row_of<T>(gradients.cell, first), dgates);
                          if (turn > 0) {
                            const std::int64_t next = history.time(turn - 1);
                            const Cells<T> cells = cells_of<T>(history, first, next);
                            const std::int64_t units = samples * cells.size;
                            prefetch.add(cells.gates, 4 * units);
                            prefetch.add(cells.cell, units);
                            prefetch.add(row_of<T>(gradients.outputs, first, next), units);
                            prefetch.add(row_of<T>(gradients.gates, first, next), 4 * units);
                          }
                          product(dgates, dhidden, prefetch);
                        }
                      });
  });
}

}  // namespace spool::cpu
