#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support.hpp"

using Inputs = std::vector<Tensor>;

/// How a row departs from the usual.
enum Trait : std::uint8_t {
  usual = 0,
  at_kink =
      1,  ///< Its inputs sit where there is no derivative, so finite differences do not apply.
  refuses_empty = 2,  ///< PyTorch gives NaN or nothing for empty inputs, and Spool refuses them.
};

/// One use of an op. Its inputs and PyTorch's results are in fixtures/ops.safetensors, by name.
struct OpRow {
  std::string name;
  Tensor (*call)(const Inputs& x);
  unsigned traits = usual;
};

const std::vector<OpRow>& op_table();
