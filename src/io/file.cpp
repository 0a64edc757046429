#include "io/file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/fail.hpp"

namespace spool::detail {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) refuse("cannot be read: " + last_error());
  if (!S_ISREG(status.st_mode))
    refuse(S_ISDIR(status.st_mode) ? "is a folder, not a file" : "is not a regular file");
  size_ = static_cast<std::uint64_t>(status.st_size);
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_) refuse("cannot be read: " + last_error());
}

void InputFile::read(void* to, std::size_t bytes) {
  if (bytes == 0 || std::fread(to, 1, bytes, file_.get()) == bytes) return;
  refuse(std::ferror(file_.get()) != 0 ? "cannot be read: " + last_error() : "is cut short");
}

void InputFile::seek(std::uint64_t offset) {
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0)
    refuse("cannot be read: " + last_error());
}

void InputFile::refuse(std::string_view problem, std::string fix) const {
  fail<FileError>(fmt::format("{} {}", path_, problem), {.fix = std::move(fix)});
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  static std::atomic<unsigned> files_made = 0;
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path_.c_str(), nullptr),
                                                        std::free);
  target_ = resolved ? resolved.get() : path_;
  struct stat status{};
  const bool exists = stat(target_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode))
    fail<FileError>(fmt::format("{} cannot be written: it is not a regular file", path_));
  // A name of its own, since the target's may already be as long as a name can be.
  const std::string folder = target_.substr(0, target_.rfind('/') + 1);
  do {
    temporary_ = fmt::format("{}.spool-{}-{}.tmp", folder, getpid(), files_made++);
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
  } while (!file_ && errno == EEXIST);
  if (!file_) refuse();
  if (exists) fchmod(fileno(file_.get()), status.st_mode & 0777U);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(const void* from, std::size_t bytes) {
  if (bytes > 0 && std::fwrite(from, 1, bytes, file_.get()) != bytes) refuse();
}

void OutputFile::commit() {
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) refuse();
  if (std::fclose(file_.release()) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0)
    refuse();
  temporary_.clear();
}

void OutputFile::refuse() const {
  const bool no_folder = errno == ENOENT;
  fail<FileError>(fmt::format("{} cannot be written: {}", path_, last_error()),
                  {.fix = no_folder ? "create its folder first" : ""});
}

}  // namespace spool::detail
