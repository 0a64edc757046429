#pragma once

#include <functional>
#include <memory>
#include <spool/data.hpp>
#include <spool/gradients.hpp>
#include <string>

namespace spool::distributed {
class Group;
}

namespace spool::segment {

/// How many ranks `mpirun` or `srun` has started, or 1.
int launched_ranks();

/// The ranks that a launcher has started. A process on its own never starts MPI.
class Team {
 public:
  /// From here on, only the root's standard output is shown.
  Team();

  [[nodiscard]] data::Shard shard() const { return shard_; }
  /// This rank's device, given the flag: "cuda" alone means the machine's GPUs in turn.
  [[nodiscard]] std::string device_name(const std::string& flag) const;

  Gradients average(Gradients gradients);
  double mean(double number);
  void on_root(const std::function<void()>& work);

 private:
  std::shared_ptr<distributed::Group> group_;
  data::Shard shard_;
  Device best_;
};

}  // namespace spool::segment
