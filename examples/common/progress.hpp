#pragma once

#include <chrono>
#include <cstdint>

namespace examples {

/// Shows training's progress: a bar on a terminal, and otherwise a plain line at each twentieth.
class Progress {
 public:
  /// A run that is resumed starts with some steps done.
  explicit Progress(std::int64_t total_steps, std::int64_t steps_done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  void step_done(double loss);
  /// Ends the bar's line, so that a result or an error starts on its own.
  void finish();
  [[nodiscard]] double seconds() const;

 private:
  std::int64_t total_;
  std::int64_t first_;
  std::int64_t done_ = first_;
  double recent_loss_ = 0;
  double last_drawn_ = -1;
  bool on_terminal_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace examples
