// nvcc cannot compile every release of fmt, so this includes only the headers that it needs.

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <spool/cuda.hpp>
#include <spool/custom_op.hpp>
#include <spool/ops/creation.hpp>
#include <stdexcept>

#include "softsign.hpp"

using namespace spool;

namespace {

/// With a gradient `g`, the backward pass, and with none the forward one.
__global__ void softsign_kernel(const double* x, const double* g, double* out, std::int64_t count) {
  const std::int64_t threads = blockDim.x;
  for (std::int64_t i = (blockIdx.x * threads) + threadIdx.x; i < count; i += gridDim.x * threads) {
    const double scale = 1 / (1 + fabs(x[i]));
    out[i] = g == nullptr ? x[i] * scale : g[i] * scale * scale;
  }
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

Tensor launch_softsign(const Tensor& input, const double* g) {
  const Device device = input.device();
  cudaStream_t stream = cuda::stream(device);  // It refuses a device that is not a GPU.
  const auto* x = input.device_data<double>();
  std::int64_t count = input.numel();
  return build<double>(input.shape(), device, [&](double* out) {
    const dim3 blocks(std::clamp<std::int64_t>((count + 255) / 256, 1, 4096));
    void* arguments[] = {static_cast<void*>(&x), static_cast<void*>(&g), static_cast<void*>(&out),
                         &count};
    check(cudaSetDevice(device.index()));
    // On Spool's stream, the kernel runs after its inputs are ready and before its output is read.
    check(cudaLaunchKernel(softsign_kernel, blocks, dim3(256), arguments, 0, stream));
  });
}

}  // namespace

Tensor softsign(const Tensor& input) {
  return custom_op("softsign", {input}, [](const Tensors& in) {
    const Tensor x = in[0].contiguous();
    const auto backward = [x](const Tensors& g) {
      return Tensors{launch_softsign(x, g[0].device_data<double>())};
    };
    return CustomResult{{launch_softsign(x, nullptr)}, backward};
  })[0];
}
