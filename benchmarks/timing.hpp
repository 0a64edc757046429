#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace benchmark {

/// The median time of `run` in milliseconds, after three calls to warm up. It is timed at least
/// five times, and for at least `seconds`.
template <class Run>
double median_ms(double seconds, const Run& run) {
  using Clock = std::chrono::steady_clock;
  for (int warm_up = 0; warm_up < 3; ++warm_up) static_cast<void>(run());
  std::vector<double> times;
  for (double spent = 0; times.size() < 5 || spent < seconds; spent += times.back()) {
    const auto start = Clock::now();
    static_cast<void>(run());
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return 1e3 * (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

}  // namespace benchmark
