// Kernels that look for bad values.

#include <atomic>
#include <limits>
#include <mutex>

#include "cpu/cpu_backend.hpp"
#include "cpu/parallel.hpp"
#include "cpu/walk.hpp"

namespace spool::cpu {
namespace {

/// Counts the elements that `accepts` does not, and finds the first in the order given.
template <class T, class Accepts>
Outliers scan(const Tensor& input, const Dims& order, Accepts accepts) {
  const Walk walk(input, order);
  Outliers found;
  std::mutex mutex;
  parallel_for(input.numel(), 2 * elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    Block<T> buffer;
    for (std::int64_t at = begin; at < end; at += block_size) {
      const std::int64_t size = std::min(block_size, end - at);
      const T* values = walk.fetch(at, size, buffer.data());
      int count = 0;
      for (std::int64_t i = 0; i < size; ++i) count += accepts(values[i]) ? 0 : 1;
      if (count == 0) continue;
      const std::int64_t first = at + (std::find_if_not(values, values + size, accepts) - values);
      const std::scoped_lock lock(mutex);
      found = {found.count + count, found.count == 0 ? first : std::min(found.first, first)};
    }
  });
  return found;
}

}  // namespace

Outliers CpuBackend::find_outliers(const Tensor& input, const Range& range) {
  Outliers found;
  with_number(input.dtype(), [&]<class T>(T) {
    const auto least = static_cast<T>(range.least);
    const auto most = static_cast<T>(range.most);
    const T exempt = range.exempt ? static_cast<T>(*range.exempt) : least;
    const auto accepts = [=](T value) {
      return (value >= least && value <= most) || value == exempt;
    };
    // Memory order is the fast one. Only a failure needs positions in row-major order.
    found = scan<T>(input, memory_order(input), accepts);
    if (found.count > 0) found = scan<T>(input, row_major(input.shape().size()), accepts);
  });
  return found;
}

std::optional<std::size_t> CpuBackend::find_not_finite(std::span<const Tensor> tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Outliers found;
    with_real(tensors[i].dtype(), [&]<class T>(T) {
      found = scan<T>(tensors[i], memory_order(tensors[i]), formula::IsFinite());
    });
    if (found.count > 0) return i;
  }
  return std::nullopt;
}

}  // namespace spool::cpu
