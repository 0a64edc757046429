#pragma once

// The ranks' line to one another, on MPI. No wait on it is without an end, but that for the others
// to finish their own work and leave.
//
// All that the ranks do together starts with a round, in which each says what it is about to do or
// why it cannot. Every round has the same form, so ranks that are in different calls still meet.
// Data moves only after a round in which all agreed, with its memory already allocated.

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/pinned.hpp"
#include "spool/distributed.hpp"

namespace spool::detail {

using Seconds = std::chrono::duration<double>;

/// What one rank is about to do.
struct Plan {
  /// What must be the same on every rank: the call, and then a line for each tensor.
  std::vector<std::string> lines;
  /// What may differ.
  double number = 0;
  /// What to do about a disagreement over tensors.
  const char* fix = "build the same model, with the same dtypes, on every rank";
};

inline std::uint64_t hash_of(std::string_view bytes) {
  return std::hash<std::string_view>()(bytes);
}

/// Polls until `is_done`, and returns false if `limit` passes first.
bool wait_until(const std::function<bool()>& is_done, Seconds limit);

class Link : Pinned {
 public:
  Link(MPI_Comm communicator, Seconds timeout);
  ~Link() { leave(); }

  /// For a scope in which this rank works by itself, any use of the link is refused.
  class Alone : Pinned {
   public:
    Alone(Link& link, const char* complaint, const char* fix)
        : link_(link), complaint_(complaint), fix_(fix) {
      link.alone_ = this;
    }
    ~Alone() { link_.alone_ = nullptr; }

   private:
    friend class Link;

    Link& link_;
    const char* complaint_;
    const char* fix_;
  };

  /// One round, for the plan that `prepare` returns. It gives each rank's `number`, or throws on
  /// all. `prepare` may not use the link.
  std::vector<double> agree(const std::function<Plan()>& prepare);
  /// Tells the others of the exception that is being handled, unless they know, and rethrows it.
  [[noreturn]] void share_failure();

  /// These two start to move host tensors that have no gaps. `result` may be `buffer`.
  void start_all_reduce(const Tensor& buffer, const Tensor& result, distributed::ReduceOp op);
  void start_broadcast(const Tensor& buffer);
  /// MPI moves data only while it is called. Returns whether all that was started has ended.
  bool advance();
  /// Waits for that.
  void finish() { finish(timeout_); }

  /// The last round. A rank that is failing gives the others only a few seconds to come to it.
  void leave(bool is_failing) noexcept;
  void leave() noexcept { leave(std::uncaught_exceptions() > exceptions_at_start_); }
  /// Makes every later call throw.
  void break_up(const std::string& reason) { breakage_ = reason; }
  /// Makes this one throw too.
  [[noreturn]] void give_up(const std::string& reason, const char* fix = "");

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int local_rank() const { return local_rank_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }

  /// If set, it is called again and again during each wait.
  std::function<void()> while_waiting;

 private:
  // NOLINTNEXTLINE(performance-enum-size): a report is sent as bytes, so it has no padding.
  enum class Status : std::int32_t { ready, failed, left, unwinding };
  struct Report {
    std::uint64_t hash = 0;
    double number = 0;
    Status status = Status::ready;
    std::int32_t length = 0;  ///< Of the plan's or the error's text.
  };

  void require_usable() const;
  std::vector<Report> gather(const Report& own, Seconds limit);
  std::string text_of(int rank, const std::vector<Report>& reports, const std::string& own);
  void finish_round(const std::vector<Report>& reports, const std::string& own, const char* fix);
  void start(const std::function<int(MPI_Request*)>& call, const Tensors& buffers);
  void finish(Seconds limit);
  void complete(const std::function<int(MPI_Request*)>& call, const Tensor& buffer, Seconds limit);

  MPI_Comm communicator_ = MPI_COMM_NULL;
  Seconds timeout_;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
  const Alone* alone_ = nullptr;
  std::vector<MPI_Request> requests_;  ///< Under way, in the memory of the next.
  Tensors buffers_;
  int code_ = MPI_SUCCESS;
  std::string breakage_;      ///< Why no more rounds can be held.
  std::exception_ptr known_;  ///< The last error that every rank has heard of.
};

}  // namespace spool::detail
