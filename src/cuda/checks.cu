// Kernels that look for bad values. They only count them and note the first, and the op waits for
// that before it queues any kernel that would use one. So no kernel needs an assert.

#include <cfloat>
#include <vector>

#include "core/checksum.hpp"
#include "cuda/strides.hpp"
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
  Array array;
  std::int64_t size = 0;
  std::int64_t number = 0;
};

template <class T>
__global__ void scan_magnitudes(const __grid_constant__ TensorList<Numbered> list, T most,
                                Findings* findings) {
  const auto place = list.place();
  if (place.count <= 0) return;
  const Pack<T> values = place.entry.array.load<T>(place.start, place.count);
  bool within = true;
  for (int i = 0; i < pack_size; ++i) within = within && values[i] >= -most && values[i] <= most;
  if (!within) report(findings, 1, place.entry.number);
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
  if (input.numel() == 0) return;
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
}

template <>
void compute(const kernel::FindBeyond& call) {
  const auto& [tensors, most, first] = call;
  std::vector<Tensor> copies;
  std::vector<Numbered> floats;
  std::vector<Numbered> doubles;
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i) {
    const Tensor& t = is_dense(tensors[i]) ? tensors[i] : copies.emplace_back(copy_of(tensors[i]));
    (t.dtype() == DType::float64 ? doubles : floats).push_back({Array(t), t.numel(), i});
  }
  const Device device = tensors.front().device();
  const Outliers found = wait_for(device, [&](Findings* findings) {
    enqueue_over(device, scan_magnitudes<float>, floats,
                 static_cast<float>(std::min<double>(most, FLT_MAX)), findings);
    enqueue_over(device, scan_magnitudes<double>, doubles, std::min(most, DBL_MAX), findings);
  });
  if (found.count > 0) first = found.first;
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
