#pragma once

#include "autograd/journal.hpp"
#include "core/pinned.hpp"
#include "spool/generator.hpp"

namespace spool::detail {

struct GeneratorAccess {
  /// The generator's next draw.
  static Ticket take(Generator& generator);
};

/// For a scope on this thread, `default_generator()` is a new one.
class DefaultGenerator : Pinned {
 public:
  explicit DefaultGenerator(std::uint64_t seed);
  ~DefaultGenerator();

 private:
  Generator own_;
  Generator* outer_;
};

}  // namespace spool::detail
