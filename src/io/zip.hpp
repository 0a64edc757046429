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

/// Writes a zip64 archive, without compression.
class ZipWriter {
 public:
  explicit ZipWriter(std::string path) : file_(std::move(path)) {}

  /// A member that holds `parts`, end to end.
  void add(const std::string& name, std::initializer_list<std::string_view> parts);
  void commit();

 private:
  void write(std::string_view bytes);

  OutputFile file_;
  std::uint64_t written_ = 0;
  std::uint64_t count_ = 0;
  std::string directory_;
};

}  // namespace spool::detail
