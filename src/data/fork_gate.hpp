#pragma once

// A forked child has only the thread that forked, so a lock that a worker held, in the library or
// in the user's source, would never be released there. `fork` therefore waits for workers to be
// between batches.

#include <cstdint>

#include "core/pinned.hpp"

namespace spool::detail {

/// A number that is another in a forked child.
std::uint64_t fork_generation();

/// While one lives, a `fork` on any other thread waits. It waits only some seconds, since this
/// thread may in turn be waiting for that one.
class DelaysFork : Pinned {
 public:
  DelaysFork();
  ~DelaysFork();
};

}  // namespace spool::detail
