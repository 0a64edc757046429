#pragma once

// The folder of a run, and the promise that nothing in it is lost.

#include <cstdint>
#include <filesystem>
#include <string>

namespace spool::segment {

constexpr const char* run_file = "unfinished.safetensors";

/// Makes it if need be, and refuses one that cannot be written.
void make_folder(const std::filesystem::path& folder);
/// If it fails, any file that was at `path` is still whole.
void write_text(const std::filesystem::path& path, const std::string& text);

/// The hash of the finished model in a folder, or 0 if it has none. A file that is not known to be
/// a model of an unfinished run counts as finished.
std::uint64_t finished_model_in(const std::filesystem::path& folder);

/// Refuses a folder in which a run's reports would replace other files.
void require_no_reports(const std::filesystem::path& folder);

/// For a scope, no other run can have the folder. The system lets go of it however the program
/// ends.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// A folder that it made, and that is still empty, is removed.
  ~FolderLock();

 private:
  std::filesystem::path folder_;
  bool is_new_;
  int file_ = -1;
};

}  // namespace spool::segment
