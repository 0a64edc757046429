#pragma once

#include <functional>
#include <memory>
#include <spool/data.hpp>
#include <spool/tape.hpp>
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
  /// The GPU that "cuda" means for this rank: the machine's, in turn.
  [[nodiscard]] Device gpu() const { return gpu_; }

  /// The mean of the ranks' gradients.
  Gradients backward(Tape& tape, const Tensor& loss);
  double least(double number);
  double mean(double number);
  void on_root(const std::function<void()>& work);

 private:
  std::shared_ptr<distributed::Group> group_;
  data::Shard shard_;
  Device gpu_ = Device::cuda();
};

}  // namespace spool::segment
