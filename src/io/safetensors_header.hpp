#pragma once

// A safetensors file is an 8-byte length, a JSON header of that length, and then every tensor's
// row-major little-endian bytes with no gaps. docs/files.md describes what Spool adds.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/file.hpp"
#include "io/stored_type.hpp"
#include "spool/io.hpp"

namespace spool::detail {

struct StoredTensor {
  std::string name;
  const StoredType* type = nullptr;
  Shape shape;
  std::uint64_t bytes = 0;
  std::optional<std::uint32_t> checksum;
};

struct SafetensorsHeader {
  std::vector<StoredTensor> tensors;  ///< In the order of their bytes.
  io::Metadata metadata;              ///< The user's.
};

/// Reads a header, and checks that it accounts for exactly the rest of the file.
SafetensorsHeader read_header(InputFile& file);
void write_header(const SafetensorsHeader& header, OutputFile& file);

}  // namespace spool::detail
