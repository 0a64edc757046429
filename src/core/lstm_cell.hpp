// An LSTM's step and its gradient, written once for all backends. `T` is a number or a vector of
// them.

#pragma once

#include "core/formulas.hpp"

namespace spool::detail {

/// In the order of the weights' rows.
template <class T>
struct LstmGates {
  T input, forget, fresh, output;

  [[nodiscard]] SPOOL_SHARED LstmGates activated() const {
    const formula::Sigmoid sigmoid;
    return {sigmoid(input), sigmoid(forget), Math<T>::tanh(fresh), sigmoid(output)};
  }

  [[nodiscard]] SPOOL_SHARED T next_cell(T cell) const { return (forget * cell) + (input * fresh); }
  [[nodiscard]] SPOOL_SHARED T hidden(T next) const { return output * Math<T>::tanh(next); }

  /// The gradient of the gates before their activation. `dcell` comes as that of `next`, and leaves
  /// as that of `cell`.
  SPOOL_SHARED LstmGates gradient(T cell, T next, T dhidden, T& dcell) const {
    const formula::AbsorbingMultiply chain;
    const formula::SigmoidGradient through_sigmoid;
    const formula::TanhGradient through_tanh;
    const T squashed = Math<T>::tanh(next);
    const T g = dcell + through_tanh(chain(dhidden, output), squashed);
    dcell = chain(g, forget);
    return {through_sigmoid(chain(g, fresh), input), through_sigmoid(chain(g, cell), forget),
            through_tanh(chain(g, input), fresh),
            through_sigmoid(chain(dhidden, squashed), output)};
  }
};

}  // namespace spool::detail
