#pragma once

#include "core/backend.hpp"
#include "core/dtype.hpp"
#include "core/layout.hpp"
#include "core/sizes.hpp"
#include "core/storage.hpp"
#include "cuda/gpu.hpp"

namespace spool::cuda {

using namespace detail;

/// Each entry is defined in the file of its family. It queues its work and returns; only the checks
/// on values, and a transfer to the host, wait.
class CudaBackend final : public Backend {
 public:
  // memory.cpp
  void* allocate(Device device, std::size_t bytes) override;
  void release(Device device, void* data, std::size_t bytes) noexcept override;
  bool can_read(Device device, const void* data) override;
  void transfer(const Tensor& from, const Tensor& to) override;
  // elementwise.cu
  void copy(const Tensor& from, const Tensor& to) override;
  void fill(Scalar value, const Tensor& out) override;
  void elementwise(const formula::Any& formula, DType dtype, std::span<const Input> inputs,
                   const Tensor& out) override;
  // generate.cu
  void arange(Scalar start, Scalar step, const Tensor& out) override;
  void random(const Draw& draw, const Tensor& out) override;
  // reduce.cu
  void reduce(Reducer reducer, const Tensor& input, const Dims& dims, const Tensor& out) override;
  void average(const Tensor& input, const Dims& dims, double divisor, const Tensor& out) override;
  // index.cu
  void gather(const Tensor& input, std::int64_t dim, const Tensor& index,
              const Tensor& out) override;
  void scatter(const Tensor& base, const Tensor& values, std::int64_t dim, const Tensor& index,
               Collision collision, const Tensor& out) override;

  // sort.cu
  void sort(const Tensor& input, std::int64_t dim, bool descending, const Tensor& order) override;
  // cumsum.cu
  void cumsum(const Tensor& input, const Lines& lines, const Tensor& out) override;
  // resample.cu
  void resample(const Resampling& map, const Tensor& input, const Lines& lines,
                const Tensor& out) override;
  // checks.cu
  Outliers find_outliers(const Tensor& input, const Range& range) override;
  std::optional<std::size_t> find_beyond(std::span<const Tensor> tensors, double most) override;
  void add_checksum(const Tensor& input, std::uint64_t first, const Tensor& total) override;
  // matmul.cpp
  void matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) override;
  // mending.cu
  void absorbing_matmul(const Tensor& a, const Tensor& b, const Tensor& out) override;
  // conv.cpp
  [[nodiscard]] Dims filter_order() const override;
  void conv(const Convolution& conv, const Tensor& x, const Tensor& weight, const Tensor& bias,
            const Tensor& y) override;
  void conv_transpose(const Convolution& conv, const Tensor& y, const Tensor& weight,
                      const Tensor& bias, const Tensor& x) override;
  void conv_weight_gradient(const Convolution& conv, const Tensor& x, const Tensor& y,
                            const Tensor& weight) override;
  // pool.cu
  void max_pool(const Window& window, const Tensor& x, const Tensor& y,
                const Tensor& taps) override;
  void gather_taps(const Window& window, const Tensor& x, const Tensor& taps,
                   const Tensor& y) override;
  void scatter_taps(const Window& window, const Tensor& y, const Tensor& taps,
                    const Tensor& x) override;
  // batch_norm.cu
  void batch_norm(const Tensor& x, const BatchNorm& norm, const BatchStatistics* statistics,
                  const Tensor& y) override;
  void batch_norm_gradient(const Tensor& g, const Tensor& x, const BatchNorm& norm,
                           const BatchStatistics& statistics, const Tensor& dx,
                           const Tensor& dweight, const Tensor& dbias) override;
  // group_norm.cu
  void group_norm(const GroupNorm& norm, const Tensor& x, const Tensor& statistics,
                  const Tensor& y) override;
  void group_norm_gradient(const GroupNorm& norm, const Tensor& g, const Tensor& x,
                           const Tensor& statistics, const Tensor& dx,
                           const Tensor& daffine) override;

  // softmax.cu
  void softmax(const Tensor& x, const Lines& lines, bool logarithm, const Tensor& y) override;
  void softmax_gradient(const Tensor& g, const Tensor& y, const Lines& lines, bool logarithm,
                        const Tensor& dx) override;
  void cross_entropy(const Tensor& logits, const Tensor& labels,
                     std::optional<std::int64_t> ignored, double unit,
                     const Tensor& losses) override;
  void cross_entropy_gradient(const Tensor& g, const Tensor& logits, const Tensor& labels,
                              std::optional<std::int64_t> ignored, const Tensor& dlogits) override;
  // attention.cu
  void attention(const Attention& attention, const Tensor& out) override;
  void attention_gradient(const Attention& attention, const Tensor& g,
                          const AttentionGradients& out) override;
  void attention_weights(const Attention& attention, const Tensor& out) override;

  // lstm.cu
  void lstm_step(const LstmStep& step, const Tensor& of_input, const Tensor& hidden) override;
  void lstm_step_gradient(const LstmStep& step, const Tensor& doutput, const Tensor& dhidden,
                          const Tensor& dcell, const Tensor& dgates) override;

  // update.cu
  void update(std::span<const ParameterUpdate> updates) override;
};

/// `t` with no gaps and its dims in `order`, in its own dtype. An undefined tensor stays so.
inline Tensor laid_out(const Tensor& t, const Dims& order) {
  return t.defined() ? packed(t, order, t.dtype()) : t;
}

/// Working memory for `count` values of `T`. It may be dropped as soon as its kernels are queued.
template <class T>
Tensor scratch(std::int64_t count, Device device) {
  return allocate({count * static_cast<std::int64_t>(sizeof(T))}, DType::uint8, device);
}

}  // namespace spool::cuda
