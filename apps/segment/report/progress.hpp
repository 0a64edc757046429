#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace spool::segment {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// "4:05", or "1:04:05".
std::string clock_text(double seconds);

/// Shows how far some work is: a bar on a terminal, and otherwise a plain line at each twentieth.
class Progress {
 public:
  /// Unless it `always_shows`, short work is not shown, and lines are some seconds apart.
  Progress(std::string what, std::int64_t total, std::int64_t done = 0, bool always_shows = false);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  /// One more is done. `note` goes after the count.
  void advance(const std::string& note = "");
  void set_total(std::int64_t total) { total_ = total; }
  /// Ends the bar's line, so that other text starts on its own.
  void end_line();

 private:
  std::string what_;
  std::int64_t total_;
  std::int64_t first_;
  std::int64_t done_ = first_;
  std::int64_t last_shown_ = first_;
  double last_drawn_ = 0;
  bool always_shows_;
  bool on_terminal_;
  bool is_line_open_ = false;
  Stopwatch watch_;
};

}  // namespace spool::segment
