#include "core/volumes.hpp"

#include "core/backend.hpp"
#include "core/sizes.hpp"
#include "core/storage.hpp"

namespace spool::detail {
namespace {

/// Weights [out, in, taps, kH, kW] as [out, taps, in, kH, kW], or the reverse.
Tensor with_taps_outside(const Tensor& w) {
  Shape shape = w.shape();
  Shape strides = w.strides();
  std::swap(shape[1], shape[2]);
  std::swap(strides[1], strides[2]);
  return view_of(w, shape, strides);
}

/// The taps along the depth that are folded together. That is all of them, but a depthwise
/// convolution takes one at a time, and so stays one.
class Fold {
 public:
  Fold(const Convolution& conv, const Tensor& x, const Tensor& y)
      : planar({static_cast<const Window&>(conv), conv.groups}),
        taps(conv.groups > 1 && conv.groups == x.shape()[1] && conv.groups == y.shape()[1]
                 ? 1
                 : conv.depth.kernel),
        depth_(conv.depth),
        x_(x.shape()),
        slices_(y.shape()[2]),
        dtype_(arithmetic_type(y.dtype())),
        device_(y.device()) {}

  /// Room for images [N * slices of y, (group, tap, channel), H, W].
  [[nodiscard]] Tensor room() const {
    return allocate({x_[0] * slices_, x_[1] * taps, x_[3], x_[4]}, dtype_, device_,
                    channels_last(4));
  }

  /// `x` has no gaps and channels last.
  [[nodiscard]] Tensor images(const Tensor& x) const {
    if (is_plain()) return as_planes(x);
    Tensor folded = room();
    const Tensor zero = allocate({}, dtype_, device_);
    launch(kernel::Fill{0, zero});
    for_each_tap(
        x, folded,
        [](const Tensor& slices, const Tensor& place) { launch(kernel::Copy{slices, place}); },
        [&](const Tensor& place) { launch(kernel::Copy{zero, place}); });
    return folded;
  }

  /// Whether each slice of x has exactly one place in the images.
  [[nodiscard]] bool is_one_to_one() const {
    return taps == depth_.kernel && taps == depth_.stride && depth_.padding == 0 &&
           (depth_.dilation == 1 || taps == 1) && x_[2] == taps * slices_;
  }
  /// Whether those places are where the slices lie already.
  [[nodiscard]] bool is_plain() const { return taps == 1 && is_one_to_one(); }

  /// Adds the images to `x` or, if they are one to one, writes them there.
  void put_back(const Tensor& folded, const Tensor& x) const {
    const auto put = [&](const Tensor& slices, const Tensor& place) {
      is_one_to_one() ? launch(kernel::Copy{place, slices}) : add_into(slices, place);
    };
    if (!is_plain()) for_each_tap(x, folded, put, [](const Tensor& /*place*/) {});
  }

  /// A bias of x for each channel of the images.
  [[nodiscard]] Tensor repeated(const Tensor& bias) const {
    const std::int64_t each = x_[1] / planar.groups;
    const std::int64_t step = bias.strides()[0];
    const Tensor all = packed(view_of(bias, {planar.groups, taps, each}, {each * step, 0, step}),
                              row_major(3), dtype_);
    return view_of(all, {all.numel()}, {1});
  }

  /// Room for filters [out, (tap, in), kH, kW].
  [[nodiscard]] Tensor room_for_filters(const Shape& w) const {
    return allocate({w[0], taps * w[1], w[3], w[4]}, dtype_, device_,
                    backend_for(device_).filter_order(4));
  }

  /// Such filters as a part of a weight.
  [[nodiscard]] Tensor unfolded(const Tensor& filters) const {
    const Shape& s = filters.shape();
    const Shape& step = filters.strides();
    return with_taps_outside(
        view_of(filters, {s[0], taps, s[1] / taps, s[2], s[3]},
                {step[0], step[1] * (s[1] / taps), step[1], step[2], step[3]}));
  }

  [[nodiscard]] Tensor filters(const Tensor& weight) const {
    const Shape& w = weight.shape();
    const Shape shape = {w[0], taps * w[1], w[3], w[4]};
    const Tensor part = widened(narrowed(weight, 2, first, taps));
    if (const auto strides = reshaped_strides(with_taps_outside(part), shape))
      return view_of(part, shape, *strides);
    Tensor copy = room_for_filters(w);
    launch(kernel::Copy{part, unfolded(copy)});
    return copy;
  }

  Convolution planar;
  std::int64_t taps;
  std::int64_t first = 0;

 private:
  /// Calls `inside(slices of x, their place in folded)` and `outside(place of the padding)`.
  template <class Inside, class Outside>
  void for_each_tap(const Tensor& x, const Tensor& folded, const Inside& inside,
                    const Outside& outside) const {
    const std::int64_t each = x_[1] / planar.groups;
    const auto grouped = [&](const Tensor& t, std::int64_t slices, std::int64_t run,
                             std::int64_t offset) {
      const Shape whole = {x_[0], slices, x_[3] * x_[4] * planar.groups, run};
      return view_of(t, with_size(whole, 3, each), strides_for(whole, row_major(4)), offset);
    };
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t start = ((first + tap) * depth_.dilation) - depth_.padding;
      const auto reaching = [&](std::int64_t bound) {
        return std::clamp<std::int64_t>(ceil_div(bound - start, depth_.stride), 0, slices_);
      };
      const std::int64_t begin = reaching(0);
      const std::int64_t end = reaching(x_[2]);
      const Tensor places = grouped(folded, slices_, taps * each, tap * each);
      outside(narrowed(places, 1, 0, begin));
      outside(narrowed(places, 1, end, slices_ - end));
      inside(narrowed(grouped(x, x_[2], each, 0), 1, start + (begin * depth_.stride), end - begin,
                      depth_.stride),
             narrowed(places, 1, begin, end - begin));
    }
  }

  Axis depth_;
  Shape x_;
  std::int64_t slices_;
  DType dtype_;
  Device device_;
};

}  // namespace

Tensor as_planes(const Tensor& volume) {
  const Shape& s = volume.shape();
  const Shape shape = {s[0] * s[2], s[1], s[3], s[4]};
  return view_of(volume, shape, strides_for(shape, channels_last(4)));
}

void convolve_by_planes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const Tensor& y) {
  const Tensor input = widened(x, channels_last(5));
  const Tensor wide = wide_for(y);
  const Tensor total = as_planes(wide);
  for (Fold fold(conv, x, y); fold.first < conv.depth.kernel; fold.first += fold.taps) {
    const bool is_first = fold.first == 0;
    const Tensor part = is_first ? total : allocate_like(total, total.dtype());
    launch(kernel::Conv{fold.planar, fold.images(input), fold.filters(weight),
                        is_first ? widened(bias) : Tensor(), part});
    if (!is_first) add_into(total, part);
  }
  round_into(wide, y);
}

void transpose_by_planes(const Convolution& conv, const Tensor& x, const Tensor& weight,
                         const Tensor& y, const Tensor& bias, const Tensor& x_out,
                         const Tensor& weight_out) {
  const Tensor planes = as_planes(widened(y, channels_last(5)));
  const Tensor input = weight_out.defined() ? widened(x, channels_last(5)) : Tensor();
  const Tensor total = x_out.defined() ? wide_for(x_out) : Tensor();
  Fold fold(conv, x, y);
  const Tensor shift = bias.defined() && fold.is_one_to_one() ? fold.repeated(bias) : Tensor();
  if (total.defined() && !fold.is_one_to_one()) {
    bias.defined()
        ? launch(kernel::Copy{view_of(bias, {bias.numel(), 1, 1, 1}, {bias.strides()[0], 0, 0, 0}),
                              total})
        : launch(kernel::Fill{0, total});
  }
  for (; fold.first < conv.depth.kernel; fold.first += fold.taps) {
    const Tensor images =
        !total.defined() ? Tensor() : (fold.is_plain() ? as_planes(total) : fold.room());
    const Tensor filters = input.defined() ? fold.room_for_filters(weight.shape()) : Tensor();
    if (!input.defined()) {
      launch(kernel::ConvTranspose{fold.planar, planes, fold.filters(weight), shift, images});
    } else if (!total.defined()) {
      launch(kernel::ConvWeightGradient{fold.planar, fold.images(input), planes, filters});
    } else {
      launch(y.device(), kernel::ConvGradients{fold.planar, fold.images(input),
                                               fold.filters(weight), planes, images, filters});
    }
    if (total.defined()) fold.put_back(images, total);
    if (input.defined())
      launch(kernel::Copy{fold.unfolded(filters), narrowed(weight_out, 2, fold.first, fold.taps)});
  }
  if (total.defined()) round_into(total, x_out);
}

}  // namespace spool::detail
