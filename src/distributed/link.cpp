#include "distributed/link.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <thread>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "distributed/session.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {

using distributed::GroupError;
using distributed::ReduceOp;

namespace {

/// MPI counts elements in an int.
constexpr std::int64_t longest_message = std::int64_t{1} << 30;

Tensor host_bytes(std::size_t count) { return zeros({count}, {.dtype = DType::uint8}); }

std::string text_of_current_exception() {
  try {
    throw;
  } catch (const std::exception& error) {
    return std::string(error.what()).substr(0, 1 << 16);
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  for (const auto line : std::views::split(text, '\n'))
    lines.emplace_back(line.begin(), line.end());
  return lines;
}

/// The first of `lines` that `others` lack, or nothing.
std::string first_extra(const std::vector<std::string>& lines,
                        const std::vector<std::string>& others) {
  const std::set<std::string> known(others.begin(), others.end());
  const auto extra = std::ranges::find_if(lines, [&](auto& line) { return !known.contains(line); });
  return extra == lines.end() ? "" : *extra;
}

[[noreturn]] void refuse_disagreement(const std::string& root_text, int rank,
                                      const std::string& text, const char* fix) {
  const std::vector<std::string> root = lines_of(root_text);
  const std::vector<std::string> other = lines_of(text);
  if (root.front() != other.front()) {
    fail<GroupError>(
        fmt::format("rank 0 is in {}, but rank {} is in {}", root.front(), rank, other.front()),
        {.fix = "make the same calls, in the same order, on every rank"});
  }
  const std::string ours = first_extra(root, other);
  const std::string theirs = first_extra(other, root);
  std::string message = fmt::format("rank 0 has {}, but rank {} has {}", ours, rank, theirs);
  if (ours.empty()) message = fmt::format("rank {} has {}, but rank 0 does not", rank, theirs);
  if (theirs.empty()) message = fmt::format("rank 0 has {}, but rank {} does not", ours, rank);
  if (ours.empty() && theirs.empty())
    message = fmt::format("ranks 0 and {} have their tensors in different orders", rank);
  fail<GroupError>(message, {.fix = fix});
}

MPI_Datatype mpi_type(DType dtype) {
  if (dtype == DType::int64) return MPI_INT64_T;
  return dtype == DType::float64 ? MPI_DOUBLE : MPI_FLOAT;
}

MPI_Op mpi_op(ReduceOp op) {
  if (op == ReduceOp::min) return MPI_MIN;
  return op == ReduceOp::max ? MPI_MAX : MPI_SUM;
}

}  // namespace

bool wait_until(const std::function<bool()>& is_done, Seconds limit) {
  // MPI moves data only while it is polled, so a wait rests only once it has grown long.
  constexpr Seconds long_wait(1);
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    waited > long_wait ? std::this_thread::sleep_for(std::chrono::microseconds(50))
                       : std::this_thread::yield();
  }
  return true;
}

Link::Link(MPI_Comm communicator, Seconds timeout) : timeout_(timeout) {
  const Tensor handle = host_bytes(sizeof(MPI_Comm));
  complete(
      [&](MPI_Request* request) {
        return MPI_Comm_idup(communicator, address<MPI_Comm>(handle), request);
      },
      handle, timeout_);
  communicator_ = *address<MPI_Comm>(handle);
  std::unique_lock lock(Session::calls());
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &local_rank_);
  MPI_Comm_free(&machine);
  MPI_Comm_rank(communicator_, &rank_);
  MPI_Comm_size(communicator_, &size_);
  MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  lock.unlock();
  Session::get().add(this);
}

void Link::start(const std::function<int(MPI_Request*)>& call, const Tensors& buffers) {
  buffers_.insert(buffers_.end(), buffers.begin(), buffers.end());
  const std::scoped_lock lock(Session::calls());
  if (code_ == MPI_SUCCESS) code_ = call(&requests_.emplace_back(MPI_REQUEST_NULL));
}

bool Link::advance() {
  if (code_ == MPI_SUCCESS && !requests_.empty()) {
    const std::scoped_lock lock(Session::calls());
    int are_done = 0;
    code_ = MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &are_done,
                        MPI_STATUSES_IGNORE);
    if (are_done != 0) requests_.clear();
  }
  return code_ != MPI_SUCCESS || requests_.empty();
}

void Link::complete(const std::function<int(MPI_Request*)>& call, const Tensor& buffer,
                    Seconds limit) {
  start(call, {buffer});
  finish(limit);
}

void Link::finish(Seconds limit) {
  const auto poll = [&] {
    if (while_waiting) while_waiting();
    return advance();
  };
  const bool has_ended = wait_until(poll, limit);
  const Tensors buffers = std::exchange(buffers_, {});
  if (has_ended && code_ == MPI_SUCCESS) return;
  for (const Tensor& buffer : buffers) Session::get().abandon(buffer);
  if (code_ == MPI_SUCCESS) {
    give_up(fmt::format("another rank has not answered in {:g} s", limit.count()),
            "look for a rank that is stuck; if it is only slow, give the Group a longer timeout");
  }
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code_, text.data(), &length);
  give_up(fmt::format("MPI failed: {}", text.data()));
}

void Link::give_up(const std::string& reason, const char* fix) {
  breakage_ = reason;
  fail<GroupError>(reason, {.fix = fix});
}

void Link::require_usable() const {
  if (alone_ != nullptr) fail<ValueError>(alone_->complaint_, {.fix = alone_->fix_});
  if (!breakage_.empty()) fail<GroupError>("the group has broken up: " + breakage_);
  if (Session::has_ended()) fail<GroupError>("MPI has been finalised");
  Session::require_thread();
}

std::vector<Link::Report> Link::gather(const Report& own, Seconds limit) {
  const Tensor buffer = host_bytes(sizeof(Report) * size_);
  auto* const reports = address<Report>(buffer);
  reports[rank_] = own;
  complete(
      [&](MPI_Request* request) {
        return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, reports, sizeof(Report), MPI_BYTE,
                              communicator_, request);
      },
      buffer, limit);
  return {reports, reports + size_};
}

std::string Link::text_of(int rank, const std::vector<Report>& reports, const std::string& own) {
  const int length = reports[rank].length;
  const Tensor buffer = host_bytes(length + 1);
  auto* const text = address<char>(buffer);
  if (rank == rank_) std::ranges::copy(own, text);
  complete(
      [&](MPI_Request* request) {
        return MPI_Ibcast(text, length, MPI_CHAR, rank, communicator_, request);
      },
      buffer, timeout_);
  return {text, text + length};
}

/// Every rank sees the same reports, so all take the same way through this.
void Link::finish_round(const std::vector<Report>& reports, const std::string& own,
                        const char* fix) {
  const auto first = [&](const auto& is_it) {
    return static_cast<int>(std::ranges::find_if(reports, is_it) - reports.begin());
  };
  if (const int r = first([](auto& x) { return x.status == Status::unwinding; }); r < size_)
    give_up(fmt::format("rank {} has left the group with an exception", r),
            "see that rank's error; inside Group::run, its text reaches every rank");
  if (const int r = first([](auto& x) { return x.status == Status::left; }); r < size_)
    give_up(fmt::format("rank {} has left the group", r), "take as many steps on every rank");
  if (const int r = first([](auto& x) { return x.status == Status::failed; }); r < size_) {
    throw GroupError(
        fmt::format("{}: rank {} failed: {}", current_op(), r, text_of(r, reports, own)),
        current_op(), Call::innermost().where);
  }
  if (const int r = first([&](auto& x) { return x.hash != reports[0].hash; }); r < size_) {
    const std::string root_text = text_of(0, reports, own);
    refuse_disagreement(root_text, r, text_of(r, reports, own), fix);
  }
}

void Link::share_failure() {
  const std::exception_ptr error = std::current_exception();
  if (error != known_ && breakage_.empty() && alone_ == nullptr && !Session::has_ended()) {
    known_ = error;
    const std::string text = text_of_current_exception();
    const Report own = {.status = Status::failed, .length = static_cast<int>(text.size())};
    try {
      finish_round(gather(own, timeout_), text, "");
    } catch (const GroupError&) {  // NOLINT(bugprone-empty-catch): this rank's own error says more.
    }
  }
  std::rethrow_exception(error);
}

std::vector<double> Link::agree(const std::function<Plan()>& prepare) {
  require_usable();
  Plan plan;
  std::string text;
  try {
    const Alone alone(*this, "the other ranks cannot join a call that only the root makes",
                      "move it out of on_root");
    plan = prepare();
    for (const std::string& line : plan.lines) text += one_line(line) + '\n';
  } catch (...) {
    share_failure();
  }
  const std::vector<Report> reports =
      gather({hash_of(text), plan.number, Status::ready, static_cast<int>(text.size())}, timeout_);
  try {
    finish_round(reports, text, plan.fix);
  } catch (const GroupError&) {
    known_ = std::current_exception();
    throw;
  }
  std::vector<double> numbers(reports.size());
  std::ranges::transform(reports, numbers.begin(), &Report::number);
  return numbers;
}

void Link::start_all_reduce(const Tensor& buffer, const Tensor& result, ReduceOp op) {
  for (std::int64_t done = 0; done < buffer.numel(); done += longest_message) {
    const auto count = static_cast<int>(std::min(longest_message, buffer.numel() - done));
    std::byte* const from = address(buffer) + (done * element_size(buffer.dtype()));
    std::byte* const to = address(result) + (done * element_size(buffer.dtype()));
    start(
        [&](MPI_Request* request) {
          return MPI_Iallreduce(from == to ? MPI_IN_PLACE : from, to, count,
                                mpi_type(buffer.dtype()), mpi_op(op), communicator_, request);
        },
        {buffer, result});
  }
}

void Link::start_broadcast(const Tensor& buffer) {
  const auto bytes = buffer.numel() * static_cast<std::int64_t>(element_size(buffer.dtype()));
  for (std::int64_t done = 0; done < bytes; done += longest_message) {
    const auto count = static_cast<int>(std::min(longest_message, bytes - done));
    start(
        [&](MPI_Request* request) {
          return MPI_Ibcast(address(buffer) + done, count, MPI_BYTE, 0, communicator_, request);
        },
        {buffer});
  }
}

void Link::leave(bool is_failing) noexcept {
  if (!Session::get().remove(this) || Session::has_ended()) return;
  try {
    const Seconds patience = is_failing ? std::min(timeout_, Seconds(10)) : Seconds::max();
    if (breakage_.empty())
      gather({.status = is_failing ? Status::unwinding : Status::left}, patience);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
  }
  if (Session::get().is_stuck()) return;
  const std::scoped_lock lock(Session::calls());
  MPI_Comm_free(&communicator_);
}

}  // namespace spool::detail
