#include "training/folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <spool/io.hpp>
#include <sstream>

#include "data/hash.hpp"
#include "model/model.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

constexpr const char* lock_file = ".lock";

[[noreturn]] void refuse_folder(const fs::path& folder, const std::error_code& error) {
  refuse(fmt::format("cannot write to the folder {}: {}", shown(folder), error.message()));
}

bool is_unfinished(const fs::path& folder) {
  try {
    // A model of format 1 does not say, but its run's file, which has no record, does.
    return !describe_model(folder / model_file).is_finished ||
           (fs::exists(folder / run_file) && io::load_metadata(folder / run_file).empty() &&
            !fs::exists(folder / "metrics.json"));
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) refuse_folder(folder, error);
}

void write_text(const fs::path& path, const std::string& text) {
  const fs::path draft = path.parent_path() / fmt::format(".spool-{}.tmp", getpid());
  std::ofstream file(draft);
  file << text;
  file.close();
  std::error_code error;
  if (file) fs::rename(draft, path, error);
  if (file && !error) return;
  fs::remove(draft, error);
  refuse(fmt::format("{} cannot be written", shown(path)));
}

std::uint64_t finished_model_in(const fs::path& folder) {
  if (!fs::exists(folder / model_file) || is_unfinished(folder)) return 0;
  std::ostringstream bytes;
  bytes << std::ifstream(folder / model_file, std::ios::binary).rdbuf();
  return hash_of(bytes.view()) | 1U;
}

void require_no_reports(const fs::path& folder) {
  // A run that was killed before it first saved has left only its plan.
  std::ostringstream plan;
  plan << std::ifstream(folder / "plan.json").rdbuf();
  const bool is_own_plan = plan.view().find("segment train --") != std::string::npos;
  for (const std::string name :
       {"report.html", "metrics.json", "loss.svg", "predictions.png", "plan.json"}) {
    if (fs::exists(folder / name) && !(name == "plan.json" && is_own_plan))
      refuse(fmt::format("{} would be replaced", shown(folder / name)),
             "choose another --out, or pass --overwrite");
  }
}

FolderLock::FolderLock(const fs::path& folder) : folder_(folder), is_new_(!fs::exists(folder)) {
  // A run that ends removes the file, so one that was opened just before is no longer the lock.
  for (struct stat status{}; status.st_nlink == 0; fstat(file_, &status)) {
    if (file_ >= 0) close(file_);
    make_folder(folder);
    file_ = open((folder / lock_file).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file_ < 0) refuse_folder(folder, {errno, std::generic_category()});
    if (flock(file_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) continue;
    close(file_);
    refuse(fmt::format("another run is using {}", shown(folder)),
           "wait for it, or choose another --out");
  }
}

FolderLock::~FolderLock() {
  std::error_code ignored;
  fs::remove(folder_ / lock_file, ignored);
  if (is_new_) rmdir(folder_.c_str());
  close(file_);
}

}  // namespace spool::segment
