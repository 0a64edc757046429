#pragma once

// Files whose failures are FileErrors.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "core/pinned.hpp"

namespace spool::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

class InputFile {
 public:
  explicit InputFile(std::string path);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  /// Reads the next `bytes`, all of which must be there.
  void read(void* to, std::size_t bytes);
  /// Goes on from `offset`, which is at most the size.
  void seek(std::uint64_t offset);
  /// Throws a `FileError` that starts with the path.
  [[noreturn]] void refuse(std::string_view problem, std::string fix = {}) const;

 private:
  std::string path_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::uint64_t size_ = 0;
};

/// Writes beside `path` and renames on `commit`, so that the old file is whole until the new one
/// is.
class OutputFile : Pinned {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();

  void write(const void* from, std::size_t bytes);
  void commit();

 private:
  [[noreturn]] void refuse() const;

  std::string path_;
  std::string target_;  ///< What `path_` leads to, if it is a link.
  std::string temporary_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace spool::detail
