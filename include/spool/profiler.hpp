#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "spool/location.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {
class Timeline;
}

/// Measures the calls that this thread makes, from its construction until `stop` or its end.
///
///     Profiler profiler;
///     train_one_step();
///     profiler.stop();
///     fmt::print("{}\n", profiler);
///
/// On a GPU it waits after each op, so that an op's time is that of its own kernels.
class [[nodiscard]] Profiler {
 public:
  /// The totals of one op, module or line. Each moment and each byte counts in one row of a table.
  struct Row {
    std::string name;                 ///< The op, the path of the module, or `file:line`.
    std::int64_t calls = 0;           ///< Of ops, not counting their backward rules.
    double forward_seconds = 0;       ///< In the calls themselves.
    double backward_seconds = 0;      ///< In their backward rules.
    std::size_t allocated_bytes = 0;  ///< Of the tensors that were made, freed or not.
  };

  /// Starts. Throws `ValueError` if another profiler is running on this thread.
  explicit Profiler(Location where = Location::current());
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Stops, and keeps what was measured.
  void stop(Location where = Location::current());

  /// The totals for each op, each module and each of your lines, slowest first. A backward rule
  /// counts towards the call that recorded it.
  [[nodiscard]] std::vector<Row> by_op() const;
  /// The same by the innermost module.
  [[nodiscard]] std::vector<Row> by_module() const;
  /// The same by the line that made the call.
  [[nodiscard]] std::vector<Row> by_line() const;

  /// The time that has been measured, inside the library and outside it.
  [[nodiscard]] double seconds() const;

  /// Writes every call as a Chrome trace, which Perfetto and chrome://tracing open.
  void save_trace(const std::string& path, Location where = Location::current()) const;

 private:
  std::shared_ptr<detail::Timeline> timeline_;
};

/// The three tables, with the 20 slowest rows of each and the sum of the others.
[[nodiscard]] std::string to_string(const Profiler& profiler);

}  // namespace spool
#pragma GCC visibility pop
