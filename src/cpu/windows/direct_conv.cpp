#include "cpu/windows/direct_conv.hpp"

#include <algorithm>

#include "core/derived.hpp"
#include "cpu/products/thin_product.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/windows/image.hpp"

namespace spool::cpu {
namespace {

/// Whether the padding would be most of the padded image. Then it is not written out: there is one
/// product for each box of outputs that have the same taps inside the image.
bool is_mostly_padding(const Slides& slides) {
  double growth = 1;
  for (const auto& slide : slides)
    growth *= static_cast<double>(slide.size - (2 * slide.first)) / static_cast<double>(slide.size);
  return growth > 2;
}

template <class T>
void convolve_box(const Slides& slides, const std::array<Stretch, 2>& box, std::int64_t groups,
                  const Tensor& x, const Tensor& w, const T* bias, const Tensor& y,
                  const Finish<T>* finish) {
  std::array<Axis::Loop, 2> in_pixels, in_taps, filter_taps, out_pixels;
  const T* in = address<T>(x);
  const T* filters = address<T>(w);
  T* out = address<T>(y);
  const bool reads = std::ranges::all_of(box, [](const Stretch& s) { return s.taps.size() > 0; });
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    const auto [outputs, taps] = box[axis];
    const std::int64_t apart = reads ? x.strides()[2 + axis] : 0;
    in_pixels[axis] = {outputs.size(), slides[axis].stride * apart};
    in_taps[axis] = {taps.size(), slides[axis].step * apart};
    filter_taps[axis] = {taps.size(), w.strides()[2 + axis]};
    out_pixels[axis] = {outputs.size(), y.strides()[2 + axis]};
    in += slides[axis].at(outputs.begin, taps.begin) * apart;
    filters += reads ? taps.begin * w.strides()[2 + axis] : 0;
    out += outputs.begin * y.strides()[2 + axis];
  }
  const auto pixels = [](const Tensor& t, const auto& loops) {
    return Axis{{t.shape()[0], t.strides()[0]}, loops[0], loops[1]};
  };
  const std::int64_t ins = w.shape()[1];
  const std::int64_t outs = w.shape()[0] / groups;
  const auto window = [ins](const Tensor& t, const auto& loops) {
    return Axis{loops[0], loops[1], {ins, t.strides()[1]}};
  };
  const Matrix<T> a = {in, pixels(x, in_pixels), window(x, in_taps)};
  Matrix<T> b = {filters, window(w, filter_taps), Axis(outs, w.strides()[0])};
  const bool keeps = b.rows.size() * outs == w.numel() && KeptPanels<T>::are_for(a.rows.size(), b);
  const auto kept = keeps ? kept_form<KeptPanels<T>>(w, {}, b) : nullptr;
  if (kept) b.panels = kept->memory.data();
  grouped_product<T>(groups, a, ins, b, outs * w.strides()[0], bias, out, pixels(y, out_pixels),
                     finish);
}

}  // namespace

Tensor zero_padded(const Tensor& t, std::span<const std::int64_t> before,
                   std::span<const std::int64_t> after) {
  const Shape& size = t.shape();
  Shape shape = size;
  for (std::size_t axis = 0; axis < before.size(); ++axis)
    shape[2 + axis] += before[axis] + after[axis];
  if (shape == size) return as_images(t);
  Tensor out = allocate(shape, arithmetic_type(t.dtype()), t.device(), channels_last(shape.size()));
  const Tensor zero = allocate({}, out.dtype(), t.device());
  launch(kernel::Fill{0, zero});
  Tensor inside = out;
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
    const std::int64_t dim = 2 + axis;
    launch(kernel::Copy{zero, narrowed(inside, dim, 0, before[axis])});
    launch(kernel::Copy{zero, narrowed(inside, dim, before[axis] + size[dim], after[axis])});
    inside = narrowed(inside, dim, before[axis], size[dim]);
  }
  launch(kernel::Copy{t, inside});
  return out;
}

template <class T>
void grouped_product(std::int64_t groups, const Matrix<T>& a, std::int64_t a_step,
                     const Matrix<T>& b, std::int64_t b_step, const T* bias, T* c,
                     const Axis& c_rows, const Finish<T>* finish) {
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

template <class T>
void convolve_directly(const Slides& slides, std::int64_t groups, const Tensor& x, const Tensor& w,
                       const T* bias, const Tensor& y, const Finish<T>* finish) {
  if (is_mostly_padding(slides)) {
    const Tensor in = as_images(x);
    const std::vector<Stretch> columns = slides[1].stretches(y.shape()[3]);
    for (const Stretch& down : slides[0].stretches(y.shape()[2])) {
      for (const Stretch& across : columns)
        convolve_box(slides, {down, across}, groups, in, w, bias, y, finish);
    }
    return;
  }
  Slides inside = slides;
  std::array<std::int64_t, 2> padding{};
  std::array<Stretch, 2> whole;
  for (std::size_t axis = 0; axis < slides.size(); ++axis) {
    padding[axis] = -std::exchange(inside[axis].first, 0);
    whole[axis] = {{0, y.shape()[2 + axis]}, {0, slides[axis].taps}};
  }
  convolve_box(inside, whole, groups, zero_padded(x, padding, padding), w, bias, y, finish);
}

template void grouped_product(std::int64_t, const Matrix<float>&, std::int64_t,
                              const Matrix<float>&, std::int64_t, const float*, float*, const Axis&,
                              const Finish<float>*);
template void grouped_product(std::int64_t, const Matrix<double>&, std::int64_t,
                              const Matrix<double>&, std::int64_t, const double*, double*,
                              const Axis&, const Finish<double>*);
template void convolve_directly(const Slides&, std::int64_t, const Tensor&, const Tensor&,
                                const float*, const Tensor&, const Finish<float>*);
template void convolve_directly(const Slides&, std::int64_t, const Tensor&, const Tensor&,
                                const double*, const Tensor&, const Finish<double>*);

}  // namespace spool::cpu
