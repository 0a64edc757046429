#pragma once

// How tests see which way the backend went, and reach with small tensors the ways for huge ones.

#include <atomic>
#include <climits>
#include <cstdint>

namespace spool::cuda {

/// Falling back is silent and gives the same results, so it is counted.
inline std::atomic<std::int64_t> passes_without_cudnn = 0;
/// cuDNN counts a tensor's elements in an int.
inline std::atomic<std::int64_t> most_for_cudnn = INT_MAX - 1;
/// How many scores attention holds at once.
inline std::atomic<std::int64_t> most_scores = std::int64_t{1} << 25;

}  // namespace spool::cuda
