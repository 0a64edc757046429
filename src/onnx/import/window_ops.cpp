// ONNX's convolutions and pools.

#include <algorithm>
#include <cmath>

#include "onnx/import/node.hpp"
#include "spool/ops/convolution.hpp"
#include "spool/ops/pooling.hpp"

namespace spool::detail {
namespace {

Integers spatial(const Tensor& t) {
  const Shape shape = t.shape();
  return {shape.begin() + std::min<std::int64_t>(2, t.dim()), shape.end()};
}

/// A window's attributes. ONNX may pad the two sides differently.
struct OnnxWindow {
  OnnxWindow(const OnnxNode& n, const Integers& own_kernel)
      : kernel(n.list("kernel_shape", OnnxNode::no_input, own_kernel)),
        axes(kernel.size()),
        size(spatial(n.peek(0))),
        stride(checked(n, "strides", axes, 1)),
        dilation(checked(n, "dilations", axes, 1)),
        automatic(n.text("auto_pad", "NOTSET")) {
    n.require(axes >= 1 && axes <= 3, "rank: Spool has 1 to 3 spatial dims");
    if (size.size() != axes) {
      const Call call("onnx::Model", Location::unknown());
      fail<ShapeError>(fmt::format("{} needs an input of rank {}", n.instruction.op, axes + 2),
                       {{{"input", n.peek(0)}}});
    }
    checked(n, "kernel_shape", axes, 1);
    const Integers pads = checked(n, "pads", 2 * axes, 0);
    before.assign(pads.begin(), pads.begin() + std::ssize(kernel));
    after.assign(pads.begin() + std::ssize(kernel), pads.end());
    for (std::size_t a = 0; is_same() && a < axes; ++a)
      share_out(a, std::max<std::int64_t>(
                       ((size[a] - 1) / stride[a] * stride[a]) + span(a) - size[a], 0));
  }

  static Integers checked(const OnnxNode& n, const char* name, std::size_t count, int least) {
    Integers values = n.list(name, OnnxNode::no_input, Integers(count, least));
    n.require(values.size() == count &&
                  std::ranges::min(values.empty() ? Integers{least} : values) >= least &&
                  std::ranges::all_of(values, [](std::int64_t value) { return value < 1 << 24; }),
              name);
    return values;
  }

  [[nodiscard]] bool is_same() const { return automatic.starts_with("SAME"); }
  [[nodiscard]] std::int64_t span(std::size_t a) const {
    return (dilation[a] * (kernel[a] - 1)) + 1;
  }

  void share_out(std::size_t a, std::int64_t total) {
    before[a] = automatic == "SAME_UPPER" ? total / 2 : total - (total / 2);
    after[a] = total - before[a];
  }

  /// As the argument of `pad`.
  [[nodiscard]] Dims border(std::int64_t sign = 1) const {
    Dims padding;
    for (std::size_t a = axes; a-- > 0;) {
      padding.push_back(sign * before[a]);
      padding.push_back(sign * after[a]);
    }
    return padding;
  }

  /// Whether a pooling op can do the padding itself.
  [[nodiscard]] bool pads_itself() const {
    return before == after &&
           std::ranges::equal(before, kernel, [](auto p, auto k) { return 2 * p <= k; });
  }

  /// Drops the last window of an input that was padded first, if it starts in the padding.
  [[nodiscard]] Tensor without_overhang(Tensor pooled, bool ceil_mode) const {
    for (std::size_t a = 0; ceil_mode && a < axes; ++a) {
      const auto dim = static_cast<std::int64_t>(2 + a);
      if ((pooled.size(dim) - 1) * stride[a] >= size[a] + before[a])
        pooled = pooled.slice(dim, 0, -1);
    }
    return pooled;
  }

  Integers kernel;
  std::size_t axes;
  Integers size;
  Integers stride;
  Integers dilation;
  std::string automatic;
  Integers before;
  Integers after;
};

template <class F>
F for_axes(std::size_t axes, F one, F two, F three) {
  return std::array{one, two, three}.at(axes - 1);
}

template <class Options>
using Convolve = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const Options&, Location);

Tensor convolution(OnnxNode& n) {
  const OnnxWindow w(n, spatial(n[1]));
  const bool even = w.before == w.after;
  return for_axes<Convolve<ConvOptions>>(w.axes, conv1d, conv2d, conv3d)(
      even ? n[0] : pad(n[0], w.border()), n[1], n[2],
      {w.stride, even ? Dims(w.before) : Dims(0), w.dilation, n.integer("group", 1)},
      Location::unknown());
}

Tensor transposed_convolution(OnnxNode& n) {
  OnnxWindow w(n, spatial(n[1]));
  Integers extra = OnnxWindow::checked(n, "output_padding", w.axes, 0);
  const Integers wanted = n.list("output_shape");
  for (std::size_t a = 0; a < w.axes && (w.is_same() || !wanted.empty()); ++a) {
    const std::int64_t size =
        wanted.empty() ? w.size[a] * w.stride[a] : wanted.at(wanted.size() - w.axes + a);
    n.require(size > 0 && size < INT32_MAX, "output_shape");
    const std::int64_t total = ((w.size[a] - 1) * w.stride[a]) + extra[a] + w.span(a) - size;
    w.share_out(a, std::max<std::int64_t>(total, 0));
    extra[a] -= std::min<std::int64_t>(total, 0);
  }
  const bool even = w.before == w.after;
  const Tensor out = for_axes<Convolve<ConvTransposeOptions>>(w.axes, conv_transpose1d,
                                                              conv_transpose2d, conv_transpose3d)(
      n[0], n[1], n[2],
      {w.stride, even ? Dims(w.before) : Dims(0), extra, n.integer("group", 1), w.dilation},
      Location::unknown());
  return even ? out : pad(out, w.border(-1));
}

Tensor largest_in_windows(OnnxNode& n) {
  const OnnxWindow w(n, {});
  const bool ceil_mode = n.flag("ceil_mode");
  const auto pool = [&](const Tensor& x, const Dims& padding) {
    return for_axes(w.axes, max_pool1d, max_pool2d, max_pool3d)(
               x, w.kernel, {w.stride, padding, w.dilation, ceil_mode}, Location::unknown())
        .to(n[0].dtype());
  };
  const Tensor x = is_floating_point(n[0].dtype()) ? n[0] : n[0].to(DType::float32);
  if (w.pads_itself()) return pool(x, w.before);
  return w.without_overhang(pool(pad(x, w.border(), {.value = -HUGE_VAL}), 0), ceil_mode);
}

Tensor mean_of_windows(OnnxNode& n) {
  const OnnxWindow w(n, {});
  const bool counts_padding = n.flag("count_include_pad");
  const auto pool = [&](const Tensor& x, const Dims& padding) {
    return for_axes(w.axes, avg_pool1d, avg_pool2d, avg_pool3d)(
        x, w.kernel, {w.stride, padding, n.flag("ceil_mode"), counts_padding}, Location::unknown());
  };
  if (w.pads_itself()) return pool(n[0], w.before);
  const auto means = [&](const Tensor& x) {
    return w.without_overhang(pool(pad(x, w.border()), 0), n.flag("ceil_mode"));
  };
  return counts_padding ? means(n[0]) : means(n[0]) / means(ones_like(n[0]));
}

Dims spatial_dims(const Tensor& t) {
  Dims dims;
  for (std::int64_t d = 2; d < std::max<std::int64_t>(t.dim(), 3); ++d) dims.push_back(d);
  return dims;
}

}  // namespace

#define SPOOL_ONNX_WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID kernel_shape pads strides "

Operators window_operators() {
  // clang-format off
  return {
    SPOOL_ONNX_OP("Conv", 2, SPOOL_ONNX_WINDOW "dilations group", convolution(n)),
    SPOOL_ONNX_OP("ConvTranspose", 2, SPOOL_ONNX_WINDOW "dilations group output_padding output_shape", transposed_convolution(n)),
    SPOOL_ONNX_OP("MaxPool", 1, SPOOL_ONNX_WINDOW "ceil_mode dilations storage_order", largest_in_windows(n)),
    SPOOL_ONNX_OP("AveragePool", 1, SPOOL_ONNX_WINDOW "ceil_mode count_include_pad dilations=1", mean_of_windows(n)),
    SPOOL_ONNX_OP("GlobalMaxPool", 1, "", amax(n[0], spatial_dims(n[0]), {.keepdim = true})),
    SPOOL_ONNX_OP("GlobalAveragePool", 1, "", mean(n[0], spatial_dims(n[0]), {.keepdim = true})),
    SPOOL_ONNX_OP("Upsample", 1, "mode=nearest|linear scales #1", resized(n)),
    SPOOL_ONNX_OP("Resize", 1,
        "antialias axes cubic_coeff_a exclude_outside extrapolation_value #1 #2 mode=nearest|linear|cubic "
        "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn "
        "keep_aspect_ratio_policy=stretch|not_larger|not_smaller nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
        resized(n)),
  };
  // clang-format on
}

}  // namespace spool::detail
