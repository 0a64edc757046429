// Kernels that look for bad or changed values.

#include <atomic>
#include <cstring>
#include <limits>
#include <mutex>
#include <numeric>

#include "core/checksum.hpp"
#include "core/total.hpp"
#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {
namespace {

/// A quick look, which may be false in doubt.
template <class T>
bool are_within(const T* values, std::int64_t size, T least, T most) {
  if constexpr (std::is_integral_v<T>) {
    T signs = 0;
    for (std::int64_t i = 0; i < size; ++i) signs |= (values[i] - least) | (most - values[i]);
    return signs >= 0;
  } else {
    auto all = Packet<T>{} == Packet<T>{};
    for_each_packet<T>(size, [&](std::int64_t i, auto count) {
      all &= (load(values + i, count) >= least) & (load(values + i, count) <= most);
    });
    return Eigen::internal::predux(all ? Packet<T>{} : Packet<T>{} + 1) == 0;
  }
}

/// Counts the elements that `accepts` does not, and finds the first in the order given. It accepts
/// at least those from `least` to `most`.
template <class T, class Accepts>
Outliers scan(const Tensor& input, const Dims& order, T least, T most, Accepts accepts) {
  const Walk walk(input, order);
  Outliers found;
  std::mutex mutex;
  parallel_for(input.numel(), 2 * elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    Block<T> buffer;
    for (std::int64_t at = begin; at < end; at += block_size) {
      const std::int64_t size = std::min(block_size, end - at);
      const T* values = walk.fetch(at, size, buffer.data());
      if (are_within(values, size, least, most)) continue;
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

template <>
void compute(const kernel::FindOutliers& call) {
  const auto& [input, range, found] = call;
  with_number(input.dtype(), [&]<class T>(T) {
    const auto least = static_cast<T>(range.least);
    const auto most = static_cast<T>(range.most);
    const T exempt = range.exempt ? static_cast<T>(*range.exempt) : least;
    const auto accepts = [=](T value) {
      return (value >= least && value <= most) || value == exempt;
    };
    // Memory order is the fast one. Only a failure needs positions in row-major order.
    found = scan<T>(input, memory_order(input), least, most, accepts);
    if (found.count > 0)
      found = scan<T>(input, row_major(input.shape().size()), least, most, accepts);
  });
}

template <>
void compute(const kernel::FindBeyond& call) {
  const auto& [tensors, most, first] = call;
  for (std::size_t i = 0; i < tensors.size() && !first; ++i) {
    Outliers found;
    with_real(tensors[i].dtype(), [&]<class T>(T) {
      const auto bound = static_cast<T>(std::min<double>(most, std::numeric_limits<T>::max()));
      found = scan<T>(tensors[i], memory_order(tensors[i]), -bound, bound,
                      [=](T value) { return value >= -bound && value <= bound; });
    });
    if (found.count > 0) first = i;
  }
}

template <>
void compute(const kernel::SumOfSquares& call) {
  constexpr std::int64_t ways = 32;
  constexpr std::int64_t block = 64 * ways;
  Total<double> total{};
  for (const Tensor& t : call.tensors) {
    const Tensor wide = widened(t, memory_order(t));
    with_real(t.dtype(), [&]<class T>(T) {
      for (std::int64_t first = 0; first < t.numel(); first += block) {
        const T* const x = address<T>(wide) + first;
        const std::int64_t count = std::min(block, t.numel() - first);
        std::array<double, ways> sums{};
        std::int64_t i = 0;
        for (; i + ways <= count; i += ways) {
          for (std::int64_t k = 0; k < ways; ++k) sums[k] += double{x[i + k]} * x[i + k];
        }
        for (; i < count; ++i) sums[i % ways] += double{x[i]} * x[i];
        total += std::reduce(sums.begin(), sums.end());
      }
    });
  }
  *address<double>(call.out) = total.value();
}

template <>
void compute(const kernel::AddChecksum& call) {
  const auto& [input, first, total] = call;
  std::atomic<std::uint64_t> sum = 0;
  detail::with_bits(element_size(input.dtype()), [&]<class Bits>(Bits) {
    const std::byte* const data = address(input);
    parallel_for(input.numel(), elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
      std::uint64_t part = 0;
      for (std::int64_t i = begin; i < end; ++i) {
        Bits bits = 0;
        std::memcpy(&bits, data + (i * sizeof(Bits)), sizeof(Bits));
        part += detail::checksum_term(bits, first + i);
      }
      sum += part;
    });
  });
  *address<std::uint64_t>(total) += sum;
}

}  // namespace spool::cpu
