// Prints how much longer ten times the work takes.

#include "scaling.hpp"

#include <cmath>
#include <cstdio>
#include <ctime>

namespace {

/// The least processor time of three runs.
double seconds_for(const scaling::Job& job, int count, const std::string& file) {
  double least = HUGE_VAL;
  for (int round = 0; round < 3; ++round) {
    const std::clock_t start = std::clock();
    job.run(count, file);
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

}  // namespace

int main() {
  try {
    const std::string file = "scaling.safetensors";
    spool::set_num_threads(1);
    for (const scaling::Job& job : scaling::jobs) {
      const double small = seconds_for(job, 3000, file);
      const double large = seconds_for(job, 30'000, file);
      fmt::print("{:16} {:7.1f} ms, then {:7.1f} ms: {:.1f} times\n", job.name, 1e3 * small,
                 1e3 * large, large / small);
    }
    return std::remove(file.c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
