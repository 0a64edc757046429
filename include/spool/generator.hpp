#pragma once

#include <cstdint>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {
struct GeneratorAccess;
}

/// A source of random numbers: a seed, and a count of the draws so far. It belongs to no device,
/// and gives the same numbers on each, at any thread count. Threads may draw from one at once.
class Generator {
 public:
  /// One that has made no draws.
  constexpr explicit Generator(std::uint64_t seed = 0) : seed_(seed) {}

  /// Starts again from `seed`.
  void manual_seed(std::uint64_t seed);
  /// The seed that it last started from.
  [[nodiscard]] std::uint64_t initial_seed() const;

  /// Its whole state as a small host tensor, which `io::save` can store.
  Tensor get_state() const;
  /// Goes on from a state that `get_state` gave.
  void set_state(const Tensor& state, Location where = Location::current());

 private:
  friend struct detail::GeneratorAccess;

  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

/// What random functions and layers draw from when they are given no generator. It starts from seed
/// 0.
[[nodiscard]] Generator& default_generator();
/// Restarts `default_generator()`.
void manual_seed(std::uint64_t seed);

}  // namespace spool
#pragma GCC visibility pop
