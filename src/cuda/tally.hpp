#pragma once

#include <atomic>
#include <cstdint>

namespace spool::cuda {

/// How many passes of convolutions have run without cuDNN. Falling back is silent and gives the
/// same results, so this is how a test knows that it has not happened.
inline std::atomic<std::int64_t> passes_with_columns = 0;

}  // namespace spool::cuda
