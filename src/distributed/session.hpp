#pragma once

// MPI's life in this process.

#include <mutex>
#include <vector>

#include "spool/tensor.hpp"

namespace spool::detail {

class Link;

class Session {
 public:
  static Session& get();
  static bool has_started();
  static bool has_ended();

  /// Initialises MPI, unless the program has. Spool then finalises it at exit.
  static void start();

  /// Refuses a thread that MPI, as it was started, does not allow to call it.
  static void require_thread();
  /// Holding it for each call keeps groups on several threads to `MPI_THREAD_SERIALIZED`.
  static std::mutex& calls();

  /// Links that are still here at exit leave then.
  void add(Link* link);
  /// Returns false if it has gone already.
  bool remove(Link* link);

  /// MPI cannot cancel a collective, so `buffer` must last. Finalising would now hang; without it,
  /// the launcher ends the job when this process exits.
  void abandon(const Tensor& buffer);
  bool is_stuck();

 private:
  static void end();

  std::recursive_mutex mutex_;
  std::vector<Link*> links_;
  Tensors abandoned_;
};

}  // namespace spool::detail
