// Lays out a convolution's tensors, and chooses how to run it.

#include <array>

#include "core/volumes.hpp"
#include "cuda/convolution.hpp"
#include "cuda/probes.hpp"
#include "spool/cuda.hpp"

namespace spool::cuda {
namespace {

using enum Pass::Writes;

/// cuDNN's fast kernels load 16 bytes at a time, from the start of a tensor.
Tensor prepared(const Tensor& t) {
  const Tensor dense = laid_out(t, channels_last(t.shape().size()));
  return is_aligned(address(dense)) ? dense : copy_of(dense);
}

/// Gives cuDNN as many samples at a time as it can count.
bool run_in_parts(const Pass& pass) {
  const std::int64_t samples = pass.x.shape()[0];
  std::int64_t at_once = most_for_cudnn / (std::max(pass.x.numel(), pass.y.numel()) / samples);
  if (at_once >= samples) return run_with_cudnn(pass, false);
  if (at_once > 8) at_once -= at_once % 8;  // So that every part is aligned.
  for (std::int64_t first = 0; at_once > 0 && first < samples; first += at_once) {
    const std::int64_t count = std::min(at_once, samples - first);
    const Pass part = {pass.writes, pass.conv, narrowed(pass.x, 0, first, count), pass.w,
                       narrowed(pass.y, 0, first, count)};
    if (!is_aligned(address(part.x)) || !is_aligned(address(part.y)) ||
        !run_with_cudnn(part, pass.writes == w && first > 0))
      return false;
  }
  return at_once > 0;
}

void multiply_plainly(const Pass& pass) {
  if (cudnn_enabled() && run_in_parts(pass)) return;
  ++passes_without_cudnn;
  if (pass.x.dim() == 5) {
    pass.writes == y ? convolve_by_planes(pass.conv, pass.x, pass.w, {}, pass.y)
                     : transpose_by_planes(pass.conv, pass.x, pass.w, pass.y, {},
                                           pass.writes == x ? pass.x : Tensor(),
                                           pass.writes == w ? pass.w : Tensor());
    return;
  }
  const auto wide = [&](const Tensor& t) { return &t == &pass.out() ? wide_for(t) : widened(t); };
  const Pass widened_pass = {pass.writes, pass.conv, wide(pass.x), wide(pass.w), wide(pass.y)};
  run_with_columns(widened_pass);
  round_into(widened_pass.out(), pass.out());
}

/// They all have the same x and y. Only a lone pass has a bias.
void run_passes(std::span<const Pass> passes, const Tensor& bias = {}) {
  const bool is_empty = passes.front().x.numel() == 0 || passes.front().y.numel() == 0;
  for (const Pass& pass : passes)
    is_empty ? launch(kernel::Fill{0, pass.out()}) : multiply_plainly(pass);
  if (!is_empty) finish(passes, laid_out(bias, row_major(1)));
}

}  // namespace

template <>
void compute(const kernel::Conv& call) {
  run_passes(std::array{Pass{y, call.conv, prepared(call.x), prepared(call.weight), call.out}},
             call.bias);
}

template <>
void compute(const kernel::ConvTranspose& call) {
  run_passes(std::array{Pass{x, call.conv, call.out, prepared(call.weight), prepared(call.y)}},
             call.bias);
}

template <>
void compute(const kernel::ConvWeightGradient& call) {
  run_passes(std::array{Pass{w, call.conv, prepared(call.x), call.out, prepared(call.y)}});
}

template <>
void compute(const kernel::ConvGradients& call) {
  const Tensor dy = prepared(call.dy);
  run_passes(std::array{Pass{x, call.conv, call.dx, prepared(call.weight), dy},
                        Pass{w, call.conv, prepared(call.x), call.dweight, dy}});
}

template <>
void compute(const kernel::ConvTransposeGradients& call) {
  const Tensor dx = prepared(call.dx);
  run_passes(std::array{Pass{y, call.conv, dx, prepared(call.weight), call.dy},
                        Pass{w, call.conv, dx, call.dweight, prepared(call.y)}});
}

}  // namespace spool::cuda
