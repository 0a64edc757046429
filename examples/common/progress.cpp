#include "progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include "spool/format.hpp"

namespace examples {
namespace {

std::string clock_text(double seconds) {
  const std::int64_t s = std::llround(seconds);
  return s < 3600 ? fmt::format("{}:{:02}", s / 60, s % 60)
                  : fmt::format("{}:{:02}:{:02}", s / 3600, s / 60 % 60, s % 60);
}

std::int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::int64_t total_steps, std::int64_t steps_done)
    : total_(total_steps), first_(steps_done), on_terminal_(isatty(STDOUT_FILENO) != 0) {}

void Progress::finish() {
  if (on_terminal_ && last_drawn_ >= 0) std::putchar('\n');
  last_drawn_ = -1;
}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Progress::step_done(double loss) {
  ++done_;
  recent_loss_ =
      std::lerp(recent_loss_, loss, std::max(0.1, 1.0 / static_cast<double>(done_ - first_)));
  const double now = seconds();
  const bool is_due =
      on_terminal_ ? now - last_drawn_ >= 0.1 : done_ % std::max<std::int64_t>(total_ / 20, 1) == 0;
  if (!is_due && done_ < total_) return;
  last_drawn_ = now;

  const double left =
      now / static_cast<double>(done_ - first_) * static_cast<double>(total_ - done_);
  std::string line =
      fmt::format("step {:{}}/{}  loss {:.4f}  {} left", done_, std::to_string(total_).size(),
                  total_, recent_loss_, clock_text(left));
  if (on_terminal_) {
    // A line that wraps could not be drawn over.
    const std::int64_t columns = terminal_columns() - 1;
    const std::int64_t room = std::clamp<std::int64_t>(columns - std::ssize(line) - 3, 0, 30);
    if (room > 0)
      line = fmt::format("[{:{}}] {}", std::string(room * done_ / total_, '#'), room, line);
    fmt::print("\r{}\x1b[K", line.substr(0, columns));
  } else {
    fmt::print("{}\n", line);
  }
  std::fflush(stdout);
}

}  // namespace examples
