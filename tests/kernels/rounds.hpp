#pragma once

// Seeded random shapes, layouts, dtypes and thread counts. SPOOL_TEST_ROUNDS=N runs N times as many
// rounds, and may be a fraction.

#include "support.hpp"

std::int64_t between(std::int64_t least, std::int64_t most);
/// Mostly small, and now and then up to `most`, so that both tails and blocking are met.
std::int64_t size_to(std::int64_t most);
Dims pair_between(std::int64_t least, std::int64_t most);

/// The same values with their dims in a random order in memory, and sometimes with gaps.
Tensor scrambled(const Tensor& t);

struct Round {
  Tensor random(const Shape& shape) const;

  DType dtype;
  double tolerance;
};

/// `usual` times SPOOL_TEST_ROUNDS.
int rounds(std::int64_t usual);
void for_each_round(std::int64_t count, const std::function<void(const Round&)>& check);
