#pragma once

#include <map>
#include <string>

#include "spool/tensor.hpp"

namespace spool {

/// Tensors by name: a snapshot of a module or an optimiser, or the contents of a file.
using StateDict = std::map<std::string, Tensor>;

}  // namespace spool
