#pragma once

namespace spool::detail {

/// The base of what may be neither copied nor moved, such as a scope.
class Pinned {
 public:
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() = default;
};

}  // namespace spool::detail
