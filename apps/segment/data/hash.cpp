#include "data/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <spool/ops/rearrange.hpp>

namespace spool::segment {

std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint64_t hash_of(const Tensor& values) {
  std::uint64_t hash = hash_of(to_string(values.shape()));
  for (const Tensor& part : split(values.flatten(), 1 << 15)) {
    const Tensor wide = part.to(DType::float64).contiguous();
    const std::span<const double> numbers = wide.data<double>();
    hash = XXH3_64bits_withSeed(numbers.data(), numbers.size_bytes(), hash);
  }
  return hash;
}

}  // namespace spool::segment
