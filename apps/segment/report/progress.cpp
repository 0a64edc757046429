#include "report/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <spool/format.hpp>
#include <utility>

namespace spool::segment {
namespace {

std::int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string clock_text(double seconds) {
  const std::int64_t s = std::llround(seconds);
  return s < 3600 ? fmt::format("{}:{:02}", s / 60, s % 60)
                  : fmt::format("{}:{:02}:{:02}", s / 3600, s / 60 % 60, s % 60);
}

Progress::Progress(std::string what, std::int64_t total, std::int64_t done, bool always_shows)
    : what_(std::move(what)),
      total_(total),
      first_(done),
      always_shows_(always_shows),
      on_terminal_(isatty(STDOUT_FILENO) != 0) {}

void Progress::end_line() {
  if (std::exchange(is_line_open_, false)) std::putchar('\n');
}

void Progress::advance(const std::string& note) {
  ++done_;
  const double now = watch_.seconds();
  const bool is_due = on_terminal_ ? now - last_drawn_ >= 0.1
                                   : (done_ - last_shown_) * 20 >= total_ &&
                                         (always_shows_ || now - last_drawn_ >= 5);
  if ((!is_due && done_ < total_) ||
      (!always_shows_ && last_shown_ == first_ && (now < 2 || done_ == total_)))
    return;
  last_drawn_ = now;
  last_shown_ = done_;

  const double left =
      now / static_cast<double>(done_ - first_) * static_cast<double>(total_ - done_);
  std::string line =
      fmt::format("{} {:{}}/{}  {}{}{} left", what_, done_, std::to_string(total_).size(), total_,
                  note, note.empty() ? "" : "  ", clock_text(left));
  if (on_terminal_) {
    // A line that wraps could not be drawn over.
    const std::int64_t columns = terminal_columns() - 1;
    const std::int64_t room = std::clamp<std::int64_t>(columns - std::ssize(line) - 3, 0, 30);
    if (room > 0)
      line = fmt::format("[{:{}}] {}", std::string(room * done_ / total_, '#'), room, line);
    fmt::print("\r{}\x1b[K", line.substr(0, columns));
    is_line_open_ = true;
  } else {
    fmt::print("{}\n", line);
  }
  std::fflush(stdout);
}

}  // namespace spool::segment
