#pragma once

#include "core/kernels.hpp"
#include "core/pinned.hpp"

namespace spool::cpu {

/// What reads a convolution's output while that is in the cache. Pixels are numbered as they lie,
/// through the whole batch, and it may be shown only some of them.
class PixelReader : detail::Pinned {
 public:
  /// These have been written. Two ranges overlap only on one thread, and then have the same start.
  virtual void take(std::int64_t begin, std::int64_t end) = 0;
  /// All may be written again.
  virtual void forget() = 0;

 protected:
  ~PixelReader() = default;
};

/// Runs the kernel. If there is a `reader`, it has no epilogue, and is not of float16.
void convolve(const detail::kernel::Conv& call, PixelReader* reader);

}  // namespace spool::cpu
