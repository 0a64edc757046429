#pragma once

#include "io/stream.hpp"

namespace spool::detail {

/// One file in a zip archive.
struct ZipMember {
  std::string name;
  Stream::Coding coding;
  std::uint32_t checksum;
  std::uint64_t start;  ///< Of its stored bytes.
  std::uint64_t bytes;
  std::uint64_t full_bytes;  ///< Once it is unpacked.
};

/// Reads the directory of a zip or zip64 archive. Refuses encryption, methods other than deflate,
/// and members that overlap.
std::vector<ZipMember> list_zip(InputFile& file);

}  // namespace spool::detail
