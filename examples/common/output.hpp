#pragma once

#include <filesystem>
#include <spool/spool.hpp>
#include <stdexcept>
#include <string>
#include <utility>

namespace examples {

/// The file that a run is saved in. What is already there, whether a model, an unfinished run or
/// anything else, is replaced only by the run that goes on from it, or if that was asked for.
class Output {
 public:
  struct Options {
    bool resume = false;
    bool overwrite = false;
  };

  /// `flag` is the one that gave `path`.
  Output(std::string path, std::string flag, Options options)
      : path_(std::move(path)),
        flag_(std::move(flag)),
        resumes_(options.resume && is_taken()),
        is_ours_(resumes_ || options.overwrite) {
    require_ours();
  }

  /// Whether there is a run to load.
  [[nodiscard]] bool resumes() const { return resumes_; }

  void save(const spool::io::TrainingState& state) {
    require_ours();  // Another run may have been quicker.
    state.save(path_);
    is_ours_ = true;
  }

 private:
  /// An empty file, as mktemp makes, has nothing to lose.
  [[nodiscard]] bool is_taken() const {
    namespace fs = std::filesystem;
    return fs::exists(fs::symlink_status(path_)) &&
           !(fs::is_regular_file(path_) && fs::is_empty(path_));
  }

  void require_ours() const {
    if (is_ours_ || !is_taken()) return;
    throw std::runtime_error(
        fmt::format("{} is already there\n  fix  pass --resume to go on from it, --overwrite to "
                    "replace it, or another {}",
                    path_, flag_));
  }

  std::string path_;
  std::string flag_;
  bool resumes_;
  bool is_ours_;
};

}  // namespace examples
