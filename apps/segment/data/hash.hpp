#pragma once

// Hashes that are the same in every release, since files keep them.

#include <cstdint>
#include <spool/tensor.hpp>
#include <string_view>

namespace spool::segment {

std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed = 0);
/// Of a host tensor's shape and values, whatever its dtype.
std::uint64_t hash_of(const Tensor& values);

}  // namespace spool::segment
