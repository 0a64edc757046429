#pragma once

#include "autograd/journal.hpp"
#include "spool/generator.hpp"

namespace spool::detail {

struct GeneratorAccess {
  /// The generator's next draw.
  static Ticket take(Generator& generator);
};

}  // namespace spool::detail
