#pragma once

#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// The CRC-32 of zip, PNG and Python's `zlib.crc32`.
std::uint32_t crc32(const void* data, std::size_t bytes);

}  // namespace spool::detail
