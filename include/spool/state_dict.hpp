#pragma once

#include <map>
#include <string>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

/// Tensors by name: a snapshot of a module or an optimiser, or the contents of a file.
using StateDict = std::map<std::string, Tensor>;

/// `state` with `prefix` in front of each key.
[[nodiscard]] StateDict add_prefix(const StateDict& state, const std::string& prefix);

/// The entries whose keys start with `prefix`, without it.
[[nodiscard]] StateDict strip_prefix(const StateDict& state, const std::string& prefix);

}  // namespace spool
#pragma GCC visibility pop
