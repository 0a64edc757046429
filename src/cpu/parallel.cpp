#include "cpu/parallel.hpp"

#include <omp.h>

#include <atomic>
#include <exception>

#include <utility>
#include "core/fail.hpp"
#include "spool/cpu.hpp"

namespace spool {
namespace {

constexpr int most_threads = 1024;
std::atomic<int> chosen_threads = 0;  // 0 leaves it to OpenMP.
constinit thread_local bool is_alone = false;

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
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

std::int64_t cpu::available_threads() {
  return is_alone || omp_in_parallel() != 0 ? 1 : get_num_threads();
}

cpu::OneThread::OneThread() : outer_(std::exchange(is_alone, true)) {}

cpu::OneThread::~OneThread() { is_alone = outer_; }

void cpu::run_in_parallel(std::int64_t count, std::int64_t parts,
                          void (*run)(const void*, std::int64_t, std::int64_t), const void* body) {
  if (parts == 1) {
    run(body, 0, count);
    return;
  }
  const detail::Origin& origin = detail::Call::innermost();
  std::exception_ptr failure;
  // Always the whole team: OpenMP stops and restarts threads when a team's size changes.
#pragma omp parallel for schedule(static, 1) num_threads(get_num_threads())
  for (std::int64_t part = 0; part < parts; ++part) {
    try {
      const detail::Call call(origin);
      run(body, part_begin(count, parts, part), part_begin(count, parts, part + 1));
    } catch (...) {
#pragma omp critical(spool_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace spool
