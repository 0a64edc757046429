#include "io/crc32.hpp"

#include <array>
#include <cstring>

namespace spool::detail {
namespace {

/// `tables[k][b]` is the effect of byte `b` followed by `k` zero bytes, so eight can be taken at
/// once.
constexpr auto tables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> result{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : result) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0xEDB88320U);
      table[byte] = crc;
    }
  }
  return result;
}();

}  // namespace

std::uint32_t crc32(const void* data, std::size_t bytes) {
  const auto* at = static_cast<const std::uint8_t*>(data);
  std::uint32_t crc = ~0U;
  for (; bytes >= 8; bytes -= 8, at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, at, 8);
    word ^= crc;
    crc = 0;
    for (unsigned i = 0; i < 8; ++i) crc ^= tables[7 - i][(word >> (8 * i)) & 0xFFU];
  }
  for (; bytes > 0; --bytes, ++at) crc = (crc >> 8U) ^ tables[0][(crc ^ *at) & 0xFFU];
  return ~crc;
}

}  // namespace spool::detail
