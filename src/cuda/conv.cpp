// Lays out a convolution's tensors, and chooses how to run it.

#include <array>

#include "cuda/convolution.hpp"
#include "cuda/mending.hpp"
#include "cuda/tally.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

/// cuDNN's fast kernels load 16 bytes at a time, from the start of a tensor.
Tensor prepared(const Tensor& t) {
  const Tensor dense = laid_out(t, channels_last(4));
  return reinterpret_cast<std::uintptr_t>(address(dense)) % 16 == 0 ? dense : copy_of(dense);
}

void multiply_plainly(const Pass& pass) {
  if (pass.x.numel() == 0 || pass.y.numel() == 0) {
    launch(kernel::Fill{0, pass.out()});
    return;
  }
  if (cudnn_enabled() && run_with_cudnn(pass)) return;
  ++passes_with_columns;
  const auto wide = [&](const Tensor& t) {
    const bool is_written = &t == &pass.out();
    return is_written && element_size(t.dtype()) == 2 ? allocate_like(t, DType::float32)
                                                      : widened(t);
  };
  const Pass widened_pass = {pass.writes, pass.conv, wide(pass.x), wide(pass.w), wide(pass.y)};
  run_with_columns(widened_pass);
  if (element_size(pass.out().dtype()) == 2) launch(kernel::Copy{widened_pass.out(), pass.out()});
}

void add_bias(const Tensor& bias, const Tensor& images) {
  if (!bias.defined()) return;
  const Tensor column = view_of(bias, {bias.numel(), 1, 1}, {bias.strides()[0], 0, 0});
  const std::array inputs = {Input{&images, {}}, Input{&column, {}}};
  launch(kernel::Map{formula::Add(), images.dtype(), inputs, images});
}

void run_pass(const Pass& pass, const Tensor& bias = {}) {
  multiply_plainly(pass);
  add_bias(bias, pass.out());
  if (pass.x.numel() > 0 && pass.y.numel() > 0) mend_pass(pass, bias);
}

}  // namespace

template <>
void compute(const kernel::Conv& call) {
  const auto& [conv, x, weight, bias, y] = call;
  run_pass({Pass::Writes::y, conv, prepared(x), prepared(weight), y}, bias);
}

template <>
void compute(const kernel::ConvTranspose& call) {
  const auto& [conv, y, weight, bias, x] = call;
  run_pass({Pass::Writes::x, conv, x, prepared(weight), prepared(y)}, bias);
}

template <>
void compute(const kernel::ConvWeightGradient& call) {
  const auto& [conv, x, y, weight] = call;
  run_pass({Pass::Writes::w, conv, prepared(x), weight, prepared(y)});
}

template <>
void compute(const kernel::ConvGradients& call) {
  launch(kernel::ConvTranspose{call.conv, call.dy, call.weight, {}, call.dx});
  launch(kernel::ConvWeightGradient{call.conv, call.x, call.dy, call.dweight});
}

}  // namespace spool::cuda
