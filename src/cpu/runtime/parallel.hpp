#pragma once

#include <algorithm>
#include <cstdint>

#include "core/pinned.hpp"
#include "core/sizes.hpp"

namespace spool::cpu {

using detail::ceil_div;
using detail::part_begin;
using detail::round_up;

/// About the fewest elements of simple work that repay waking another thread.
constexpr std::int64_t elements_per_thread = 1 << 15;
/// The same for multiply-adds in a matrix product.
constexpr std::int64_t products_per_thread = 1 << 19;

/// How many items of `cost` each make up `enough`.
constexpr std::int64_t grain_for(std::int64_t cost, std::int64_t enough = elements_per_thread) {
  return ceil_div(enough, std::max<std::int64_t>(cost, 1));
}

/// The threads that a `parallel_for` would get now: 1 inside another.
std::int64_t available_threads();

/// For a scope, the kernels that this thread calls run on it alone.
class OneThread : detail::Pinned {
 public:
  OneThread();
  ~OneThread();

 private:
  bool outer_;
};

/// Whether arithmetic has overflowed since the last call, on this thread or in the parts that it
/// gave to others. The processor keeps that flag, so no result need be searched.
bool take_overflow();

/// What calls `run(job, part)` for each part. benchmarks/division.cpp times them in the pool's
/// place.
using RunParts = void (*)(std::int64_t parts, void (*run)(void*, std::int64_t), void* job);
extern RunParts run_parts;

void run_in_parallel(std::int64_t count, std::int64_t parts,
                     void (*run)(const void*, std::int64_t, std::int64_t), const void* body);

/// Calls `body(begin, end)` on even parts of [0, count), each of at least `grain` items. An
/// exception in a part is rethrown here.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
  if (count <= 0) return;
  const std::int64_t parts = count < 2 * grain ? 1 : std::min(available_threads(), count / grain);
  run_in_parallel(
      count, parts,
      [](const void* erased, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(erased))(begin, end);
      },
      &body);
}

}  // namespace spool::cpu
