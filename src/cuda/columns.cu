// Convolution without cuDNN. The patches of x are written out as `columns`
// [pixel of y, group, tap, channel], and each pass is then one matrix product for each group:
//
//     y[pixel, out]        = columns[pixel, (tap, in)] * w[out, (tap, in)]'
//     columns              = y * w,  and then each is added to the pixel of x that it stands for
//     w[out, (tap, in)]    = y' * columns

#include "cuda/convolution.hpp"
#include "cuda/cublas.hpp"
#include "cuda/image.hpp"

namespace spool::cuda {
namespace {

/// Images are taken as many at a time as fit in this, and at least one.
constexpr std::int64_t most_column_bytes = std::int64_t{128} << 20;

struct Patches {
  /// The spot of `pack` within one group's channels. Packs never cross into the next group.
  [[nodiscard]] __device__ Spot in_group(Spot pixel, std::int64_t group, std::int64_t pack) const {
    pixel.channel = (group * channels) + (pack * pack_size);
    pixel.count = lanes_from(pack * pack_size, channels);
    return pixel;
  }

  /// Where a spot's channels are in the columns of the window `out`.
  [[nodiscard]] __device__ std::int64_t offset(const Spot& out, std::int64_t group,
                                               std::int64_t tap) const {
    const std::int64_t pixel = (((out.image * y.height) + out.y) * y.width) + out.x;
    return (((((pixel * groups) + group) * window.taps()) + tap - group) * channels) + out.channel;
  }

  Slides window;
  Images x;
  Images y;
  std::int64_t groups;
  std::int64_t channels;  ///< Of x, in each group.
  std::int64_t packs;     ///< Of those channels.
  Array columns;
};

/// Pixel number `pixel` of `images`.
__device__ Spot pixel_of(const Images& images, std::int64_t pixel) {
  const std::int64_t row = pixel / images.width;
  return {row / images.height, row % images.height, pixel % images.width, 0, 0};
}

template <class T>
__global__ void unfold(Patches p, std::int64_t count) {
  for (const std::int64_t item : items(count)) {
    const std::int64_t run = item / p.packs;
    const std::int64_t patch = run / p.window.taps();
    const std::int64_t tap = run % p.window.taps();
    const std::int64_t group = patch % p.groups;
    const Spot out = p.in_group(pixel_of(p.y, patch / p.groups), group, item % p.packs);
    const Spot in = p.window.source(out, tap);
    p.columns.store(p.offset(out, group, tap),
                    p.x.contains(in.y, in.x) ? p.x.load<T>(in) : Pack<T>{}, out.count);
  }
}

template <class T>
__global__ void fold(Patches p, std::int64_t count) {
  for (const std::int64_t item : items(count)) {
    const std::int64_t run = item / p.packs;
    const std::int64_t group = run % p.groups;
    const Spot in = p.in_group(pixel_of(p.x, run / p.groups), group, item % p.packs);
    Pack<T> sums{};
    p.window.for_each_reader(in, p.y, [&](const Spot& out, std::int64_t tap) {
      const Pack<T> values = p.columns.load<T>(p.offset(out, group, tap), out.count);
      for (int i = 0; i < pack_size; ++i) sums[i] += values[i];
    });
    p.x.store(in, sums);
  }
}

Tensor transposed(const Tensor& matrices) {
  const Shape& shape = matrices.shape();
  const Shape& strides = matrices.strides();
  return view_of(matrices, {shape[0], shape[2], shape[1]}, {strides[0], strides[2], strides[1]});
}

/// Runs the pass on some of the images. The weight's gradient is added to, if `accumulate`.
template <class T>
void run_images(const Pass& pass, const Tensor& x, const Tensor& y, bool accumulate) {
  const Device device = x.device();
  const std::int64_t groups = pass.conv.groups;
  const std::int64_t ins = pass.w.shape()[1];
  const std::int64_t outs = pass.w.shape()[0] / groups;
  const std::int64_t depth = pass.w.numel() / pass.w.shape()[0];
  const std::int64_t pixels = y.numel() / y.shape()[1];
  const Tensor columns = allocate({groups, pixels, depth}, x.dtype(), device, {1, 0, 2});
  const Tensor filters = view_of(pass.w, {groups, outs, depth}, {outs * depth, depth, 1});
  const Tensor outputs = view_of(y, {groups, pixels, outs}, {outs, groups * outs, 1});
  const Patches p = {Slides(pass.conv),        Images(x),     Images(y), groups, ins,
                     ceil_div(ins, pack_size), Array(columns)};
  if (pass.writes == Pass::Writes::x) {
    multiply(outputs, filters, columns, false);
    const std::int64_t count = x.numel() / ins * p.packs;
    return enqueue(device, fold<T>, grid_for(count), p, count);
  }
  const std::int64_t count = columns.numel() / ins * p.packs;
  enqueue(device, unfold<T>, grid_for(count), p, count);
  if (pass.writes == Pass::Writes::y) {
    multiply(columns, transposed(filters), outputs, false);
    return;
  }
  multiply(transposed(outputs), columns, filters, accumulate);
}

}  // namespace

void run_with_columns(const Pass& pass) {
  const Shape& y = pass.y.shape();
  const std::int64_t bytes_per_image =
      checked_numel({y[2], y[3], pass.x.shape()[1], pass.conv.kernel[0], pass.conv.kernel[1]}) *
      static_cast<std::int64_t>(element_size(pass.x.dtype()));
  const std::int64_t at_once = std::max<std::int64_t>(most_column_bytes / bytes_per_image, 1);
  for (std::int64_t first = 0; first < y[0]; first += at_once) {
    const std::int64_t count = std::min(at_once, y[0] - first);
    with_real(pass.x.dtype(), [&]<class T>(T) {
      run_images<T>(pass, narrowed(pass.x, 0, first, count), narrowed(pass.y, 0, first, count),
                    first > 0);
    });
  }
}

}  // namespace spool::cuda
