// The loops over time under the recurrent layers and cells, which have made the checks.

#pragma once

#include "spool/tensor.hpp"

namespace spool::detail {

/// One layer in one direction. Biases may be undefined, and a GRU has no `cell`.
struct Recurrence {
  Tensor input;  ///< [L, N, features]
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;
  Tensor hidden;  ///< [N, size], like the next.
  Tensor cell;
  bool reverse = false;
};

struct Unrolled {
  Tensor outputs;  ///< [L, N, size]
  Tensor hidden;   ///< The last state.
  Tensor cell;
};

// A shared core exports these for spool::onnx.
[[gnu::visibility("default")]] Unrolled run_lstm(const Recurrence& layer);
[[gnu::visibility("default")]] Unrolled run_gru(const Recurrence& layer);

}  // namespace spool::detail
