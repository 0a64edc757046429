#pragma once

#include "core/backend.hpp"
#include "core/dtype.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace spool::cpu {

using namespace detail;

/// Each entry is defined in the file of its family.
class CpuBackend final : public Backend {
 public:
  // cpu_backend.cpp
  void* allocate(Device device, std::size_t bytes) override;
  void release(Device device, void* data, std::size_t bytes) noexcept override;
  bool can_read(Device device, const void* data) override;
  void transfer(const Tensor& from, const Tensor& to) override;
  // copy.cpp
  void copy(const Tensor& from, const Tensor& to) override;
  void fill(Scalar value, const Tensor& out) override;
  void arange(Scalar start, Scalar step, const Tensor& out) override;
  void random(const Draw& draw, const Tensor& out) override;
  // join.cpp
  void join(std::span<const Tensor> parts, std::int64_t dim, const Tensor& out) override;
  // elementwise.cpp
  void elementwise(const formula::Any& formula, DType dtype, std::span<const Input> inputs,
                   const Tensor& out) override;
  // reduce.cpp
  void reduce(Reducer reducer, const Tensor& input, const Dims& dims, const Tensor& out) override;
  void average(const Tensor& input, const Dims& dims, double divisor, const Tensor& out) override;
  // gather.cpp, scatter.cpp
  void gather(const Tensor& input, std::int64_t dim, const Tensor& index,
              const Tensor& out) override;
  void scatter(const Tensor& base, const Tensor& values, std::int64_t dim, const Tensor& index,
               Collision collision, const Tensor& out) override;

  // sort.cpp
  void sort(const Tensor& input, std::int64_t dim, bool descending, const Tensor& order) override;
  // cumsum.cpp
  void cumsum(const Tensor& input, const Lines& lines, const Tensor& out) override;
  // resample.cpp
  void resample(const Resampling& map, const Tensor& input, const Lines& lines,
                const Tensor& out) override;
  void resample_twice(const Resampling& map, const Resampling& inner_map, const Tensor& input,
                      const Lines& lines, const Tensor& out) override;
  // checks.cpp
  Outliers find_outliers(const Tensor& input, const Range& range) override;
  std::optional<std::size_t> find_beyond(std::span<const Tensor> tensors, double most) override;
  void add_checksum(const Tensor& input, std::uint64_t first, const Tensor& total) override;
  // matmul.cpp
  void matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) override;
  // mending.cpp
  void absorbing_matmul(const Tensor& a, const Tensor& b, const Tensor& out) override;
  // conv.cpp
  [[nodiscard]] Dims filter_order() const override;
  void conv(const Convolution& conv, const Tensor& x, const Tensor& weight, const Tensor& bias,
            const Tensor& y) override;
  void conv_transpose(const Convolution& conv, const Tensor& y, const Tensor& weight,
                      const Tensor& bias, const Tensor& x) override;
  void conv_weight_gradient(const Convolution& conv, const Tensor& x, const Tensor& y,
                            const Tensor& weight) override;
  void conv_gradients(const Convolution& conv, const Tensor& x, const Tensor& weight,
                      const Tensor& dy, const Tensor& dx, const Tensor& dweight) override;
  // pool.cpp
  void max_pool(const Window& window, const Tensor& x, const Tensor& y,
                const Tensor& taps) override;
  void gather_taps(const Window& window, const Tensor& x, const Tensor& taps,
                   const Tensor& y) override;
  void scatter_taps(const Window& window, const Tensor& y, const Tensor& taps,
                    const Tensor& x) override;
  // batch_norm.cpp
  void batch_norm(const Tensor& x, const BatchNorm& norm, const BatchStatistics* statistics,
                  const Tensor& y) override;
  void batch_norm_gradient(const Tensor& g, const Tensor& x, const BatchNorm& norm,
                           const BatchStatistics& statistics, const Tensor& dx,
                           const Tensor& dweight, const Tensor& dbias) override;
  // group_norm.cpp
  void group_norm(const GroupNorm& norm, const Tensor& x, const Tensor& statistics,
                  const Tensor& y) override;
  void group_norm_gradient(const GroupNorm& norm, const Tensor& g, const Tensor& x,
                           const Tensor& statistics, const Tensor& dx,
                           const Tensor& daffine) override;

  // softmax.cpp
  void softmax(const Tensor& x, const Lines& lines, bool logarithm, const Tensor& y) override;
  void softmax_gradient(const Tensor& g, const Tensor& y, const Lines& lines, bool logarithm,
                        const Tensor& dx) override;
  void cross_entropy(const Tensor& logits, const Tensor& labels,
                     std::optional<std::int64_t> ignored, double unit,
                     const Tensor& losses) override;
  void cross_entropy_gradient(const Tensor& g, const Tensor& logits, const Tensor& labels,
                              std::optional<std::int64_t> ignored, const Tensor& dlogits) override;
  // attention.cpp
  void attention(const Attention& attention, const Tensor& out) override;
  void attention_gradient(const Attention& attention, const Tensor& g,
                          const AttentionGradients& out) override;
  void attention_weights(const Attention& attention, const Tensor& out) override;

  // lstm.cpp
  void lstm_step(const LstmStep& step, const Tensor& of_input, const Tensor& hidden) override;
  void lstm_step_gradient(const LstmStep& step, const Tensor& doutput, const Tensor& dhidden,
                          const Tensor& dcell, const Tensor& dgates) override;
  void lstm(const LstmHistory& history, const Tensor& of_input, const Tensor& weight) override;
  void lstm_gradient(const LstmHistory& history, const Tensor& weight,
                     const LstmGradients& gradients) override;

  // update.cpp
  void update(std::span<const ParameterUpdate> updates) override;
};

/// Runs `kernel(T(), wide)`, where `wide` is `out` itself unless that holds 16-bit floats. It is
/// then a float32 stand-in, and is rounded into `out` afterwards. An empty `out` needs no kernel.
template <class Kernel>
void produce(const Tensor& out, const Kernel& kernel) {
  if (out.numel() == 0) return;
  const bool is_narrow = element_size(out.dtype()) == 2;
  const Tensor wide = is_narrow ? allocate_like(out, DType::float32) : out;
  with_real(out.dtype(), [&](auto zero) { kernel(zero, wide); });
  if (is_narrow) cpu_backend().copy(wide, out);
}

/// The first element, or null for an undefined tensor.
template <class T>
T* address_or_null(const Tensor& t) {
  return t.defined() ? address<T>(t) : nullptr;
}

}  // namespace spool::cpu
