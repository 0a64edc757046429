// Kernels that look for bad values. They only count them and note the first, and the op waits for
// that before it queues any kernel that would use one. So no kernel needs an assert.

#include <vector>

#include "core/checksum.hpp"
#include "core/known_values.hpp"
#include "cuda/strides.hpp"
#include "cuda/team.hpp"
#include "cuda/tensor_list.hpp"

namespace spool::cuda {
namespace {

__device__ void report(Findings* findings, std::int64_t count, std::int64_t first) {
  atomicAdd(&findings->count, static_cast<unsigned long long>(count));
  atomicMax(&findings->inverted_first, ~static_cast<unsigned long long>(first));
}

template <class T>
__global__ void scan_range(const __grid_constant__ Sequence input, T least, T most, T exempt,
                           Findings* findings) {
  std::int64_t count = 0;
  std::int64_t first = 0;
  for (const std::int64_t i : items(input.strides.count)) {
    const T value = input.get<T>(i);
    if ((value >= least && value <= most) || value == exempt) continue;
    if (count++ == 0) first = i;
  }
  if (count > 0) report(findings, count, first);
}

struct Numbered {
  Array arrays[1];
  std::int64_t size = 0;
  std::int64_t number = 0;
};

/// Tensors with no gaps, numbered in order. Those that had gaps are in `copies`.
std::vector<Numbered> numbered(std::span<const Tensor> tensors, Tensors& copies) {
  std::vector<Numbered> entries;
  entries.reserve(tensors.size());
  for (const Tensor& t : tensors) {
    entries.push_back({{Array(is_dense(t) ? t : copies.emplace_back(copy_of(t)))},
                       t.numel(),
                       std::ssize(entries)});
  }
  return entries;
}

/// Calls `visit(value, number)` for this thread's share of a list.
template <class Best, class Visit>
__device__ void for_each_value(const TensorList<Numbered>& list, const Visit& visit) {
  list.share<Best>([&]<class Access>(Access, const Numbered& entry, Steps offsets) {
    each_pack<Access>(offsets, entry.arrays[0], [&](std::int64_t /*at*/, auto values) {
      for (const auto value : values.lanes) visit(value, entry.number);
    });
  });
}

template <class Access, class T = typename Access::Real>
__global__ void scan_magnitudes(const __grid_constant__ TensorList<Numbered> list, T most,
                                Findings* findings) {
  std::int64_t beyond = -1;
  for_each_value<Access>(list, [&](T value, std::int64_t number) {
    beyond = value >= -most && value <= most ? beyond : number;
  });
  if (beyond >= 0) report(findings, 1, beyond);
}

/// Writes a sum for each block.
template <class Access>
__global__ void add_squares(const __grid_constant__ TensorList<Numbered> list, Teams block,
                            double* sums) {
  double sum = 0;
  for_each_value<Access>(list,
                         [&](double value, std::int64_t /*number*/) { sum += value * value; });
  sum = block.combine(sum, formula::Add());
  if (block.leads()) sums[blockIdx.x] = sum;
}

template <class Bits>
__global__ void add_terms(const Bits* input, std::int64_t count, std::uint64_t first,
                          unsigned long long* total) {
  unsigned long long sum = 0;
  for (const std::int64_t i : items(count)) sum += detail::checksum_term(input[i], first + i);
  for (int mask = 1; mask < warp_size; mask *= 2) sum += __shfl_xor_sync(0xFFFFFFFFU, sum, mask);
  if (threadIdx.x % warp_size == 0) atomicAdd(total, sum);
}

/// Calls `scan(findings)` to queue kernels, and waits for what they find.
template <class Scan>
Outliers wait_for(Device device, const Scan& scan) {
  const Stream stream(device);
  Gpu& gpu = stream.gpu();
  if (!gpu.findings_are_clear)
    check(cudaMemsetAsync(gpu.findings, 0, sizeof(Findings), stream.get()), "checking values");
  gpu.findings_are_clear = false;
  scan(gpu.findings);
  check(cudaMemcpyAsync(gpu.host_findings, gpu.findings, sizeof(Findings), cudaMemcpyDeviceToHost,
                        stream.get()),
        "checking values");
  stream.wait();
  const Findings found = *gpu.host_findings;
  gpu.findings_are_clear = found.count == 0;
  if (found.count == 0) return {};
  return {static_cast<std::int64_t>(found.count), static_cast<std::int64_t>(~found.inverted_first)};
}

}  // namespace

template <>
void compute(const kernel::FindOutliers& call) {
  const auto& [input, range, found] = call;
  if (is_known(input, range)) return;
  const auto scan_in = [&](const Dims& order) {
    return wait_for(input.device(), [&](Findings* findings) {
      with_number(input.dtype(), [&]<class T>(T) {
        const auto least = static_cast<T>(range.least);
        enqueue(input.device(), scan_range<T>, grid_for(input.numel()), Sequence(input, order),
                least, static_cast<T>(range.most),
                range.exempt ? static_cast<T>(*range.exempt) : least, findings);
      });
    });
  };
  // Memory order is the fast one. Only a failure needs positions in row-major order.
  if (scan_in(memory_order(input)).count > 0) found = scan_in(row_major(input.shape().size()));
  if (found.count == 0) note_checked(input, range);
}

template <>
void compute(const kernel::FindBeyond& call) {
  const auto& [tensors, most, first] = call;
  Tensors copies;
  std::vector<Numbered> entries = numbered(tensors, copies);
  std::erase_if(entries, [&](const Numbered& entry) {
    const Tensor& t = tensors[entry.number];
    const double bound = std::min(most, largest_finite(arithmetic_type(t.dtype())));
    return is_known(t, {-bound, bound});
  });
  if (entries.empty()) return;
  const Device device = tensors.front().device();
  const Outliers found = wait_for(device, [&](Findings* findings) {
    in_lists(entries, [&]<class Access>(Access, const TensorList<Numbered>& list, Grid grid) {
      using T = typename Access::Real;
      enqueue(device, scan_magnitudes<Access>, grid, list,
              static_cast<T>(std::min(most, largest_finite(dtype_of<T>))), findings);
    });
  });
  if (found.count > 0) first = found.first;
}

template <>
void compute(const kernel::SumOfSquares& call) {
  const auto& [tensors, out] = call;
  std::int64_t blocks = 0;
  for (const Tensor& t : tensors) blocks += ceil_div(t.numel(), TensorList<Numbered>::per_block);
  const Tensor sums = allocate({blocks}, DType::float64, out.device());
  auto* next = address<double>(sums);
  Tensors copies;
  in_lists(numbered(tensors, copies),
           [&]<class Access>(Access, const TensorList<Numbered>& list, Grid grid) {
             enqueue(out.device(), add_squares<Access>, grid, list,
                     Teams(TensorList<Numbered>::per_block), next);
             next += grid.blocks;
           });
  launch(kernel::Reduce{Reducer::sum, sums, {0}, out});
}

template <>
void compute(const kernel::AddChecksum& call) {
  const auto& [input, first, total] = call;
  detail::with_bits(element_size(input.dtype()), [&]<class Bits>(Bits) {
    enqueue(input.device(), add_terms<Bits>, grid_for(input.numel()), address<Bits>(input),
            input.numel(), first, address<unsigned long long>(total));
  });
}

}  // namespace spool::cuda
