#pragma once

#include <zlib.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/pinned.hpp"
#include "io/file.hpp"

namespace spool::detail {

/// A run of a file's bytes, which may be compressed.
class Stream : Pinned {
 public:
  enum class Coding : std::uint8_t { plain, deflate, gzip };
  struct Refusal {
    std::string message;
    std::string fix;
  };

  /// The next `bytes` of `file`. Errors call it `member`, if that is not empty.
  Stream(InputFile& file, std::uint64_t bytes, Coding coding, std::string member = {});
  /// A whole file, gzipped or not.
  explicit Stream(InputFile& file);
  ~Stream();

  /// Reads the next `bytes`, all of which must be there.
  void read(void* to, std::uint64_t bytes);
  /// Refuses a count of bytes that cannot be there, before memory is taken for them.
  void require_room(double bytes) const;
  /// Reads the next `bytes` only for their checksum.
  void skip(std::uint64_t bytes);
  /// Reads all that is left, so that gzip's own checksum is checked.
  void skip_rest();
  /// Refuses anything that is left over. Returns the CRC-32 of all that was read.
  std::uint32_t finish();
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_; }

  [[noreturn]] void refuse(std::string_view problem, std::string fix = {}) const;
  /// `refuse`, for content that may be sound but that no tensor can hold.
  [[noreturn]] void decline(std::string_view problem, std::string fix = {});
  /// What `decline` said, if it was called.
  [[nodiscard]] const std::optional<Refusal>& declined() const { return declined_; }

 private:
  [[nodiscard]] std::string message_of(std::string_view problem) const;
  std::size_t take(std::uint8_t* to, std::size_t most);
  void refill();
  /// Returns fewer than `bytes` only at the end.
  std::size_t read_some(std::uint8_t* to, std::size_t bytes);

  InputFile& file_;
  std::uint64_t size_;
  std::uint64_t left_;
  Coding coding_;
  std::string member_;
  z_stream inflater_{};
  std::vector<std::uint8_t> packed_;
  bool has_ended_ = false;
  std::uint64_t bytes_read_ = 0;
  std::uint32_t checksum_ = 0;
  std::optional<Refusal> declined_;
};

}  // namespace spool::detail
