#include "cpu/runtime/parallel.hpp"

#include <atomic>
#include <cfenv>
#include <exception>
#include <utility>

#include "core/fail.hpp"
#include "cpu/runtime/cores.hpp"
#include "cpu/runtime/thread_pool.hpp"
#include "spool/cpu.hpp"

namespace spool {
namespace {

constexpr int most_threads = 1024;
std::atomic<int> chosen_threads = 0;  // 0 until it is set or first needed.
constinit thread_local bool is_alone = false;

struct Job {
  static void run_part(void* erased, std::int64_t part) {
    Job& job = *static_cast<Job*>(erased);
    try {
      const detail::Call call(*job.origin);
      const cpu::OneThread alone;
      job.run(job.body, cpu::part_begin(job.count, job.parts, part),
              cpu::part_begin(job.count, job.parts, part + 1));
      if (cpu::take_overflow()) job.has_overflowed = true;
    } catch (...) {
      if (!job.has_failed.exchange(true)) job.failure = std::current_exception();
    }
  }

  std::int64_t count;
  std::int64_t parts;
  void (*run)(const void*, std::int64_t, std::int64_t);
  const void* body;
  const detail::Origin* origin = &detail::Call::innermost();
  std::atomic<bool> has_failed = false;
  std::atomic<bool> has_overflowed = false;
  std::exception_ptr failure = nullptr;
};

}  // namespace

void set_num_threads(int count, Location where) {
  const detail::Call call("set_num_threads", where);
  if (count < 1 || count > most_threads) {
    detail::fail<ValueError>(
        fmt::format("count is {}, but must be from 1 to {}", count, most_threads));
  }
  chosen_threads = count;
}

int get_num_threads() {
  if (int none = 0; chosen_threads == 0)
    chosen_threads.compare_exchange_strong(none, cpu::default_threads());
  return chosen_threads;
}

constinit cpu::RunParts cpu::run_parts = run_on_pool;

std::int64_t cpu::available_threads() { return is_alone ? 1 : get_num_threads(); }

cpu::OneThread::OneThread() : outer_(std::exchange(is_alone, true)) {}

cpu::OneThread::~OneThread() { is_alone = outer_; }

bool cpu::take_overflow() {
  if (std::fetestexcept(FE_OVERFLOW) == 0) return false;
  std::feclearexcept(FE_OVERFLOW);
  return true;
}

void cpu::run_in_parallel(std::int64_t count, std::int64_t parts,
                          void (*run)(const void*, std::int64_t, std::int64_t), const void* body) {
  if (parts == 1) {
    run(body, 0, count);
    return;
  }
  Job job = {count, parts, run, body};
  run_parts(parts, Job::run_part, &job);
  if (job.has_overflowed) std::feraiseexcept(FE_OVERFLOW);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace spool
