#pragma once

// What every transform starts from: one call of a function, on a tape of its own.

#include <functional>
#include <vector>

#include "autograd/recorder.hpp"
#include "autograd/recording.hpp"
#include "spool/detail/function.hpp"

namespace spool::detail {

/// `f` of each of `rows`, stacked. It is `vmap`, in chunks that bound its memory, and like
/// `add_to_slice` it is an op that the engine itself uses. See ops/graph/mapping.cpp.
Tensors map_rows(const ListToList& f, const Tensor& rows);

/// The tape is closed once the function returns, so only the tapes around it record its sweeps.
class Pullback {
 public:
  /// Inputs that are not floating-point are passed as they are, and their gradients are undefined.
  Pullback(const ListToList& f, Tensors inputs, decltype(Recording::on_read) on_read = nullptr);

  [[nodiscard]] const Tensors& outputs() const { return outputs_; }
  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  [[nodiscard]] const Recording& tape() const { return *tape_; }
  /// The gradient for each input, when that of one output is `seed`. The `last` pull frees the
  /// tape.
  [[nodiscard]] Tensors pull(std::size_t output, const Tensor& seed, bool last = false) const;
  /// For each input, the derivatives of one output: [output's dims..., input's dims...].
  [[nodiscard]] Tensors jacobians(std::size_t output) const;

 private:
  OwnTape tape_;
  Tensors inputs_;
  Tensors outputs_;
};

}  // namespace spool::detail
