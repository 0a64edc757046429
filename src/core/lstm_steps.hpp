#pragma once

// An LSTM as a product and an elementwise step for each time, which any backend can use.

#include "core/backend.hpp"
#include "core/storage.hpp"

namespace spool::detail {

/// The matrix at `index` of a row-major [count, rows, columns].
inline Tensor matrix_number(const Tensor& t, std::int64_t index) {
  return view_of(t, {t.shape()[1], t.shape()[2]}, {t.shape()[2], 1},
                 index * t.shape()[1] * t.shape()[2]);
}

/// One time of an LSTM.
struct LstmStep {
  LstmStep(const LstmHistory& history, std::int64_t time)
      : gates(matrix_number(history.gates, time)),
        cell(matrix_number(history.cells, history.before(time))),
        next_cell(matrix_number(history.cells, history.after(time))) {}

  Tensor gates;  ///< [N, 4 * size]
  Tensor cell;   ///< [N, size], like the next.
  Tensor next_cell;
};

/// `advance(step, of_input, hidden)` adds `of_input` to the gates and activates them in place, and
/// writes the next states.
template <class Advance>
void by_steps(const kernel::Lstm& lstm, const Advance& advance) {
  const LstmHistory& history = lstm.history;
  for (std::int64_t turn = 0; turn < history.length(); ++turn) {
    const std::int64_t time = history.time(turn);
    const LstmStep step(history, time);
    launch(kernel::Matmul{matrix_number(history.hiddens, history.before(time)),
                          lstm.weight,
                          {},
                          step.gates,
                          Mending::none});
    advance(step, matrix_number(lstm.of_input, time),
            matrix_number(history.hiddens, history.after(time)));
  }
}

/// In `go_back(step, doutput, dhidden, dcell, dgates)`, the next hidden state has the gradient
/// `doutput + dhidden`, and `dcell` goes in place from that of the next cell to that of this one.
template <class GoBack>
void by_steps(const kernel::LstmGradient& lstm, const GoBack& go_back) {
  const auto& [history, weight, gradients] = lstm;
  for (std::int64_t turn = history.length() - 1; turn >= 0; --turn) {
    const std::int64_t time = history.time(turn);
    const Tensor dgates = matrix_number(gradients.gates, time);
    go_back(LstmStep(history, time), matrix_number(gradients.outputs, time), gradients.hidden,
            gradients.cell, dgates);
    launch(kernel::Matmul{dgates, weight, {}, gradients.hidden, Mending::none});
  }
}

}  // namespace spool::detail
