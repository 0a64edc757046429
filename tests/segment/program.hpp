#pragma once

// The segment program, run as a user runs it.

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <spool/vision.hpp>

#include "support.hpp"

using Kind = vision::MaskFormat::Kind;

struct Outcome {
  int status;
  std::string text;
};

/// Runs segment inside `dir`.
inline Outcome run_segment(const TempDir& dir, const std::string& arguments,
                           const std::string& launcher = "") {
  const int status = std::system(
      fmt::format("cd '{}' && {} '{}' {} >log 2>&1", dir / "", launcher, SPOOL_SEGMENT, arguments)
          .c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(dir / "log")};
}

inline std::string check_outcome(const TempDir& dir, const std::string& arguments,
                                 const std::string& part, bool succeeds) {
  const Outcome outcome = run_segment(dir, arguments);
  INFO(arguments, "\n", outcome.text);
  CHECK(outcome.status == (succeeds ? 0 : std::max(outcome.status, 1)));
  CHECK_MESSAGE(has(outcome.text, part), part);
  return outcome.text;
}

inline std::string check_succeeds(const TempDir& dir, const std::string& arguments,
                                  const std::string& part) {
  return check_outcome(dir, arguments, part, true);
}

inline std::string check_fails(const TempDir& dir, const std::string& arguments,
                               const std::string& part) {
  return check_outcome(dir, arguments, part, false);
}

/// A bright half and a dark half, split at `edge`.
inline Tensor halves(std::int64_t height, std::int64_t width, std::int64_t edge) {
  return (arange(width) >= edge).expand({height, width});
}

inline void write_pair(const TempDir& dir, const std::string& name, const Tensor& bright, int low,
                       int high, const vision::MaskFormat& format = {}) {
  vision::write_png(dir / ("images/" + name + ".png"),
                    ((bright * 150) + randint(0, 50, bright.shape())).to(DType::uint8));
  vision::write_mask(dir / ("masks/" + name + ".png"), {where(bright, high, low), format});
}

/// The contents of a JSON file.
inline nlohmann::json json_in(const std::string& path) {
  return nlohmann::json::parse(read_file(path));
}

/// Flags that make a step quick.
inline const std::string tiny = " --width 4 --depth 2 --batch 4 ";
inline const std::string check = "check --images images --masks masks ";
inline const std::string train = "train --images images --masks masks --out run";
inline const std::string predict =
    "predict --model run/model.safetensors --images images --out predicted";
