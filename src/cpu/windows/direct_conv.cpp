#include "cpu/windows/direct_conv.hpp"

#include <algorithm>

#include "core/derived.hpp"
#include "cpu/products/gemm.hpp"
#include "cpu/products/thin_product.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/windows/image.hpp"

namespace spool::cpu {
namespace {

/// Along the depth, down and across.
using Triple = std::array<std::int64_t, 3>;
constexpr Triple neighbours = {1, 1, 1};

Triple each_axis(const auto& value) { return {value(0), value(1), value(2)}; }
Triple each_axis(const Convolution& conv, std::int64_t detail::Axis::* part) {
  return each_axis([&](int axis) { return conv.from_last(2 - axis).*part; });
}
Triple size_of(const Tensor& t) { return {t.shape()[2], t.shape()[3], t.shape()[4]}; }

/// An image is a volume of one slice.
Tensor as_volumes(const Tensor& t) {
  return t.dim() == 5
             ? t
             : view_of(t, with_inserted(t.shape(), 2, 1), with_inserted(t.strides(), 2, 0));
}

template <class T>
T* voxel_at(const Tensor& t, Triple at) {
  const Shape& s = t.strides();
  return address<T>(t) + (at[0] * s[2]) + (at[1] * s[3]) + (at[2] * s[4]);
}

/// The voxels of `t`: `count` of them along each axis, `step` apart.
Axis voxels(const Tensor& t, Triple count, Triple step = neighbours) {
  const Shape& s = t.strides();
  return {{t.shape()[0], s[0]},
          {count[0], step[0] * s[2]},
          {count[1], step[1] * s[3]},
          {count[2], step[2] * s[4]}};
}

/// A window on `t`, in the order of a weight's memory: taps likewise, and `channels` along `dim`.
Axis window(const Tensor& t, Triple count, Triple step, std::int64_t dim, std::int64_t channels) {
  const Shape& s = t.strides();
  return {{count[1], step[1] * s[3]},
          {count[2], step[2] * s[4]},
          {count[0], step[0] * s[2]},
          {channels, s[dim]}};
}

/// Volumes channels-last in their arithmetic type, inside a border of zeros. With no border, their
/// voxels may have gaps between them.
Tensor zero_padded(const Tensor& t, Triple before, Triple after) {
  const Shape& size = t.shape();
  Shape shape = size;
  for (int axis = 0; axis < 3; ++axis) shape[2 + axis] += before[axis] + after[axis];
  if (shape == size) return as_images(t);
  Tensor out = allocate(shape, arithmetic_type(t.dtype()), t.device(), channels_last(5));
  const Tensor zero = allocate({}, out.dtype(), t.device());
  launch(kernel::Fill{0, zero});
  Tensor inside = out;
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t dim = 2 + axis;
    if (shape[dim] == size[dim]) continue;
    launch(kernel::Copy{zero, narrowed(inside, dim, 0, before[axis])});
    launch(kernel::Copy{zero, narrowed(inside, dim, before[axis] + size[dim], after[axis])});
    inside = narrowed(inside, dim, before[axis], size[dim]);
  }
  launch(kernel::Copy{t, inside});
  return out;
}

/// `c = a * b + bias` for each group, where the arguments are those of group 0. A group's channels
/// are `a_step` further on in `a` and follow the last one's in `c`, and its filters are `b_step`
/// further on.
template <class T>
void grouped_product(std::int64_t groups, const Matrix<T>& a, std::int64_t a_step,
                     const Matrix<T>& b, std::int64_t b_step, const T* bias, T* c,
                     const Axis& c_rows, const Finish<T>* finish = nullptr) {
  const std::int64_t width = b.columns.size();
  if (groups == 1 && a.rows.is_even() && a.columns.is_even() && b.rows.is_even() &&
      b.columns.is_even() && c_rows.is_even()) {  // As with 1x1 filters.
    const auto plain = [](const Matrix<T>& m) {
      return Strided<const T>{m.data, m.rows.size(), m.columns.size(), m.rows.stride(),
                              m.columns.stride()};
    };
    if (thin_product<T>(plain(a), plain(b), bias, {c, c_rows.size(), width, c_rows.stride(), 1})) {
      for (std::int64_t r = 0; finish != nullptr && r < c_rows.size(); ++r)
        finish->apply(c + (r * c_rows.stride()), width);
      return;
    }
  }
  // Threads take whole groups if there are enough, and otherwise share each product.
  const std::int64_t cost = a.rows.size() * a.columns.size() * round_up(width, lanes<T>);
  const std::int64_t grain =
      groups < available_threads() ? groups : grain_for(cost, products_per_thread);
  parallel_for(groups, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t group = begin; group < end; ++group) {
      gemm<T>({a.data + (group * a_step), a.rows, a.columns},
              {b.data + (group * b_step), b.rows, b.columns, false, b.panels},
              bias != nullptr ? bias + (group * width) : nullptr, c + (group * width), c_rows,
              nullptr, finish);
    }
  });
}

/// Calls `visit` with each choice of one item for each axis.
template <class Items>
void for_each_box(const Items& items_of, const auto& visit) {
  const std::array all = {items_of(0), items_of(1), items_of(2)};
  for (const auto& deep : all[0]) {
    for (const auto& down : all[1]) {
      for (const auto& across : all[2]) visit(std::array{deep, down, across});
    }
  }
}

}  // namespace

template <class T>
void Direct<T>::convolve(const Convolution& conv, const Tensor& x, const Tensor& w, const T* bias,
                         const Tensor& y, const Finish<T>* finish) {
  Tensor in = as_volumes(x);
  const Tensor filters = as_volumes(w);
  const Tensor out = as_volumes(y);
  const Triple padding = each_axis(conv, &detail::Axis::padding);
  double growth = 1;
  for (int axis = 0; axis < 3; ++axis)
    growth *=
        1 + (2.0 * static_cast<double>(padding[axis]) / static_cast<double>(size_of(in)[axis]));
  // Padding that would be most of the padded image is not written out. Then there is one product
  // for each box of outputs that have the same taps inside the image.
  const Triple written = growth > 2 ? Triple{} : padding;
  in = zero_padded(in, written, written);
  const auto slide = [&](int axis) {
    const detail::Axis own = conv.from_last(2 - axis);
    return Slide{size_of(in)[axis], written[axis] - own.padding, own.stride, own.dilation,
                 own.kernel};
  };
  const std::int64_t ins = w.shape()[1];
  const std::int64_t outs = w.shape()[0] / conv.groups;
  const auto multiply = [&](const std::array<Stretch, 3>& box) {
    const Triple outputs = each_axis([&](int axis) { return box[axis].outputs.size(); });
    const Triple taps = each_axis([&](int axis) { return box[axis].taps.size(); });
    const bool reads = std::ranges::min(taps) > 0;
    const Triple first_out = each_axis([&](int axis) { return box[axis].outputs.begin; });
    const Triple first_tap = each_axis([&](int axis) { return reads ? box[axis].taps.begin : 0; });
    const Triple first_in = each_axis(
        [&](int axis) { return reads ? slide(axis).at(first_out[axis], first_tap[axis]) : 0; });
    const Matrix<T> a = {
        voxel_at<T>(in, first_in),
        voxels(in, outputs, reads ? each_axis(conv, &detail::Axis::stride) : Triple{}),
        window(in, taps, each_axis(conv, &detail::Axis::dilation), 1, ins)};
    Matrix<T> b = {voxel_at<T>(filters, first_tap), window(filters, taps, neighbours, 1, ins),
                   Axis(outs, w.strides()[0])};
    const bool keeps =
        b.rows.size() * outs == w.numel() && KeptPanels<T>::are_for(a.rows.size(), b);
    const auto kept = keeps ? kept_form<KeptPanels<T>>(w, {}, b) : nullptr;
    if (kept) b.panels = kept->memory.data();
    grouped_product<T>(conv.groups, a, ins, b, outs * w.strides()[0], bias,
                       voxel_at<T>(out, first_out), voxels(out, outputs), finish);
  };
  for_each_box([&](int axis) { return slide(axis).stretches(size_of(out)[axis]); }, multiply);
}

template <class T>
void Direct<T>::transpose(const Convolution& conv, const Tensor& y, const Tensor& w, const T* bias,
                          const Tensor& x) {
  Tensor in = as_volumes(y);
  const Tensor filters = as_volumes(w);
  const Tensor out = as_volumes(x);
  std::array<detail::Axis, 3> axes;
  Triple before{};
  Triple after{};
  for (int axis = 0; axis < 3; ++axis) {
    detail::Axis& own = axes[axis] = conv.from_last(2 - axis);
    // One pixel is spread as well by any stride, and with this one no tap meets the padding.
    if (size_of(in)[axis] == 1 && own.dilation == 1) own.stride = own.kernel;
    const std::int64_t last = (size_of(out)[axis] - 1 + own.padding) / own.stride;
    before[axis] =
        std::max<std::int64_t>((((own.kernel - 1) * own.dilation) - own.padding) / own.stride, 0);
    after[axis] = std::max<std::int64_t>(last + 1 - size_of(in)[axis], 0);
  }
  // Where windows lie side by side and fill a row, its phases are one product with more columns.
  const detail::Axis& row = axes[2];
  const bool fills_rows = conv.groups == 1 && row.kernel == row.stride && row.dilation == 1 &&
                          row.padding == 0 && size_of(out)[2] == size_of(in)[2] * row.stride;
  const std::int64_t joined = fills_rows ? row.stride : 1;
  in = zero_padded(in, before, after);
  const std::int64_t outs = w.shape()[0] / conv.groups;
  const Axis columns = {{joined, w.strides()[-1]}, {w.shape()[1], w.strides()[1]}};
  const Scratch<T> biases(bias != nullptr ? joined * x.shape()[1] : 0);
  for (std::int64_t i = 0; i < joined && bias != nullptr; ++i)
    std::copy_n(bias, x.shape()[1], &biases[i * x.shape()[1]]);
  const auto multiply = [&](const std::array<Phase, 3>& box) {
    if (box[2].first % joined != 0) return;
    const auto each = [&](std::int64_t Phase::* part) {
      return each_axis([&](int axis) { return box[axis].*part; });
    };
    const Matrix<T> a = {
        voxel_at<T>(in, each_axis([&](int axis) { return before[axis] + box[axis].first_y; })),
        voxels(in, each(&Phase::positions)),
        window(in, each(&Phase::tap_count), each(&Phase::y_step), 1, outs)};
    const Matrix<T> b = {voxel_at<T>(filters, each(&Phase::first_tap)),
                         window(filters, each(&Phase::tap_count), each(&Phase::tap_step), 0, outs),
                         columns};
    grouped_product<T>(
        conv.groups, a, outs, b, outs * w.strides()[0], bias != nullptr ? biases.data() : nullptr,
        voxel_at<T>(out, each(&Phase::first)),
        voxels(out, each(&Phase::positions), {axes[0].stride, axes[1].stride, row.stride}));
  };
  for_each_box([&](int axis) { return phases_of(axes[axis], size_of(out)[axis]); }, multiply);
}

template <class T>
void Direct<T>::weight_gradient(const Convolution& conv, const Tensor& x, const Tensor& y,
                                const Tensor& w) {
  const Triple padding = each_axis(conv, &detail::Axis::padding);
  const Triple taps = each_axis(conv, &detail::Axis::kernel);
  const Tensor in = zero_padded(as_volumes(x), padding, padding);
  const Tensor g = as_images(as_volumes(y));
  const std::int64_t ins = w.shape()[1];
  const std::int64_t outs = w.shape()[0] / conv.groups;
  grouped_product<T>(
      conv.groups,
      {address<T>(in), window(in, taps, each_axis(conv, &detail::Axis::dilation), 1, ins),
       voxels(in, size_of(g), each_axis(conv, &detail::Axis::stride))},
      ins, {address<T>(g), voxels(g, size_of(g)), Axis(outs, 1)}, outs, nullptr, address<T>(w),
      window(as_volumes(w), taps, neighbours, 1, ins));
}

template struct Direct<float>;
template struct Direct<double>;

}  // namespace spool::cpu
