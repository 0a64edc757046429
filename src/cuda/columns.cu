// Convolution without cuDNN. The patches of x are written out as `columns`
// [pixel of y, group, tap, channel], and each pass is then one matrix product for each group:
//
//     y[pixel, out]        = columns[pixel, (tap, in)] * w[out, (tap, in)]'
//     columns              = y * w,  and then each is added to the pixel of x that it stands for
//     w[out, (tap, in)]    = y' * columns

#include "cuda/convolution.hpp"
#include "cuda/image.hpp"
#include "cuda/products.hpp"

namespace spool::cuda {
namespace {

/// Images are taken as many at a time as fit in this, and at least one.
constexpr std::int64_t most_column_bytes = std::int64_t{128} << 20;

struct Patches {
  Slides window;
  Images x;
  Images y;
  Divisor groups;
  Divisor taps;
  Divisor channels;  ///< Of x, in each group.
  Array columns;
};

template <class Access>
__global__ void unfold(Patches p, std::int64_t count) {
  for (const std::int64_t at : items(count / Access::width).times(Access::width)) {
    const std::int64_t run = at / p.channels;
    const std::int64_t patch = run / p.taps;
    Spot in = p.window.source(p.y.spot(patch / p.groups * p.y.channels), run % p.taps);
    in.channel = (patch % p.groups * p.channels) + (at % p.channels);
    Access::store(p.columns, at,
                  p.x.contains(in) ? Access::load(p.x.array, p.x.offset(in)).values()
                                   : typename Access::Values{});
  }
}

template <class Access>
__global__ void fold(Patches p) {
  for (const std::int64_t at : items(p.x.count / Access::width).times(Access::width)) {
    typename Access::Values sums = {};
    p.window.for_each_reader(p.x.spot(at), p.y, [&](const Spot& out, std::int64_t tap) {
      const std::int64_t pixel = (((out.image * p.y.height) + out.y) * p.y.width) + out.x;
      const std::int64_t run = (((pixel * p.groups) + (out.channel / p.channels)) * p.taps) + tap;
      const auto values =
          Access::load(p.columns, (run * p.channels) + (out.channel % p.channels)).values();
      for (int i = 0; i < Access::width; ++i) sums[i] += values[i];
    });
    Access::store(p.x.array, at, sums);
  }
}

/// Runs the pass on some of the images. The weight's gradient is added to, if `accumulate`.
template <class Access>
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
  const Patches p = {Slides(pass.conv), Images(x), Images(y),     groups,
                     depth / ins,       ins,       Array(columns)};
  if (pass.writes == Pass::Writes::x) {
    multiply({outputs, filters, columns});
    return enqueue(device, fold<Access>, grid_for(x.numel() / Access::width), p);
  }
  enqueue(device, unfold<Access>, grid_for(columns.numel() / Access::width), p, columns.numel());
  pass.writes == Pass::Writes::y ? multiply({columns, flipped(filters), outputs})
                                 : multiply({flipped(outputs), columns, filters}, accumulate);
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
    with_access(pass.w.shape()[1], arrays_of(pass.x), [&]<class Access>(Access) {
      run_images<Access>(pass, narrowed(pass.x, 0, first, count), narrowed(pass.y, 0, first, count),
                         first > 0);
    });
  }
}

}  // namespace spool::cuda
