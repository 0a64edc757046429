#pragma once

// Data-parallel training: each process, or rank, holds the whole model and a share of each batch.
// Link `spool::distributed`, and start the program with `mpirun` or `srun`.

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/data.hpp"
#include "spool/error.hpp"
#include "spool/gradients.hpp"
#include "spool/io.hpp"
#include "spool/nn/module.hpp"
#include "spool/tape.hpp"

namespace spool::detail {
struct GroupState;
}

#pragma GCC visibility push(default)
namespace spool::distributed {

/// Another rank has failed, has left or does not answer, or the ranks disagree.
struct GroupError : Error {
  using Error::Error;
};

/// The options of `Group`.
struct GroupOptions {
  /// How long a rank waits for the others in one call.
  std::chrono::duration<double> timeout = std::chrono::minutes(30);
  /// Tensors travel joined in buckets of about this size.
  std::int64_t bucket_bytes = std::int64_t{25} << 20;
};

/// The options of `Group::average`.
struct AverageOptions {
  /// This rank's share of the mean, such as the number of samples behind its loss. It may be 0.
  double weight = 1;
  /// What to average; a rank that has no gradient for one of them gives zeros. By default, the
  /// parameters that have a gradient, which must then be the same on every rank. Other gradients
  /// stay as they are, and are refused if they have the same optimiser.
  std::optional<std::vector<Parameter>> parameters = std::nullopt;
};

/// How `Group::all_reduce` joins the ranks' values.
enum class ReduceOp : std::uint8_t {
  sum,   ///< Integers and booleans give int64.
  mean,  ///< Only of floating-point tensors.
  min,   ///< NaN if any is.
  max    ///< NaN if any is.
};

/// The ranks of one job. Every rank must make the same calls, in the same order, on one thread:
/// the one that started MPI, if the program did so with less than `MPI_THREAD_SERIALIZED`.
///
/// Each call starts by comparing notes, so that a mistake on one rank throws on all: its own error
/// there, and a `GroupError` with that text elsewhere. The group is then still usable, unless a
/// rank has left or timed out. Results are constants: no tape records these calls.
class Group {
 public:
  /// All ranks of the job, or this process alone if no launcher started it. If the program has not
  /// initialised MPI, Spool does, and finalises it at exit.
  explicit Group(const GroupOptions& options = {}, Location where = Location::current());
  /// The ranks of a host program's communicator. Spool talks on a duplicate of it.
  explicit Group(MPI_Comm communicator, const GroupOptions& options = {},
                 Location where = Location::current());
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  /// Waits for the others to leave too. Any that wait in a call instead get a `GroupError`.
  ~Group();

  /// This process's number, from 0. Rank 0 is the root.
  [[nodiscard]] int rank() const;
  /// The number of ranks.
  [[nodiscard]] int size() const;
  /// This process's number among those on its machine.
  [[nodiscard]] int local_rank() const;
  /// The GPU for this rank, taking those of its machine in turn; or the CPU if, as for
  /// `Device::best`, it cannot be used.
  [[nodiscard]] Device device() const;
  /// This rank's part of the data, for `DataLoaderOptions::shard`.
  [[nodiscard]] data::Shard shard() const { return {rank(), size()}; }

  /// Returns when every rank has called it.
  void barrier(Location where = Location::current());

  /// Gives `module` the root's parameters and buffers.
  void broadcast(nn::Module& module, Location where = Location::current());
  /// The root's tensors. Every rank passes the same keys, shapes and dtypes.
  [[nodiscard]] StateDict broadcast(const StateDict& tensors, Location where = Location::current());
  /// The root's tensor. Every rank passes one of the same shape and dtype.
  Tensor broadcast(const Tensor& input, Location where = Location::current());

  /// The ranks' tensors joined element by element.
  Tensor all_reduce(const Tensor& input, ReduceOp op = ReduceOp::sum,
                    Location where = Location::current());

  /// `gradients`, with those of the parameters replaced by their mean over the ranks. The first
  /// call for a set of parameters also checks that the ranks hold the same values of them.
  Gradients average(Gradients gradients, const AverageOptions& options = {},
                    Location where = Location::current());

  /// `average(tape.backward(loss), options)`, but each gradient sets off as soon as the sweep has
  /// finished it. By default it averages the parameters that the tape has read, which must be the
  /// same on every rank. A rank that has no gradient for one gives zeros.
  Gradients backward(Tape& tape, const Tensor& loss, const AverageOptions& options = {},
                     Location where = Location::current());

  /// Calls `work`, which may use this group. If it throws on one rank, all throw, with its text.
  void run(const std::function<void()>& work, Location where = Location::current());
  /// Calls `work`, which may not use this group, on the root while the others wait. If it throws,
  /// all throw.
  void on_root(const std::function<void()>& work, Location where = Location::current());
  /// `io::save` on the root. When it returns, on any rank, the file is whole.
  void save(const std::string& path, const StateDict& tensors, const io::SaveOptions& options = {},
            Location where = Location::current());

 private:
  std::unique_ptr<detail::GroupState> state_;
};

}  // namespace spool::distributed
#pragma GCC visibility pop
