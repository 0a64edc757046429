#pragma once

#include <chrono>
#include <cstdint>

namespace segment {

/// Shows training's progress: a bar on a terminal, and otherwise a plain line at each twentieth.
class Progress {
 public:
  explicit Progress(std::int64_t total_steps);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Ends the bar's line, so that an error starts on its own.
  ~Progress();

  void step_done(double loss);
  [[nodiscard]] double seconds() const;

 private:
  std::int64_t total_;
  std::int64_t done_ = 0;
  double recent_loss_ = 0;
  double last_drawn_ = -1;
  bool on_terminal_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace segment
