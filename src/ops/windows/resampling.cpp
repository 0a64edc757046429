// Average pooling and interpolation: one `Resampling` for each spatial dim.

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/moves/gathering.hpp"
#include "ops/primitive.hpp"
#include "ops/windows/window.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/interpolation.hpp"
#include "spool/ops/pooling.hpp"
#include "spool/ops/reduction.hpp"

namespace spool {

using namespace detail;

namespace {

using Kind = Resampling::Kind;

Tensor resampled(const char* name, const Tensor& x, std::int64_t dim, const Resampling& map);

struct Resample {
  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    const Dims order = memory_order(x);
    Tensor out = op.allocate(with_size(x.shape(), dim, map.rows()), x.dtype(), order);
    launch(kernel::Resample{map, widened(x, order), lines_along(x.shape(), dim, order), out});
    return out;
  }
  void vjp(Step& step) const {
    Resampling back = map;
    back.transposed = !map.transposed;
    step.give(0, resampled(name, step.gradient, dim, back));
  }
  Tensors batch(Batch& batch) const { return batch.apply(Resample{name, dim + 1, map}); }
  [[nodiscard]] Attributes attributes() const { return named("dim", dim); }

  const char* name;
  std::int64_t dim;
  Resampling map;
};

Tensor resampled(const char* name, const Tensor& x, std::int64_t dim, const Resampling& map) {
  return Op(name, Location::unknown(), {{"input", x}}).apply(Resample{name, dim, map});
}

/// Nearest values of any dtype, exactly: the map is applied to the positions instead.
Tensor picked(const char* name, const Tensor& x, std::int64_t dim, const Resampling& map) {
  const Tensor positions =
      resampled(name, arange(map.inputs, {DType::float64, x.device()}), 0, map);
  return gathered(x, dim, for_every_line(positions, dim, x.shape()));
}

/// Applies one map to each of the last dims. The last dim of a row-major tensor is the slowest to
/// do, so it is done while the tensor is smallest.
Tensor resampled(const char* name, const Tensor& input, const std::vector<Resampling>& maps) {
  const bool is_real = is_floating_point(input.dtype());
  const std::int64_t axes = std::ssize(maps);
  Shape shape = input.shape();
  for (std::int64_t axis = 0; axis < axes; ++axis) shape[axis - axes] = maps[axis].outputs;
  const bool grows = checked_numel(shape) > input.numel();
  Tensor x = is_real ? in_arithmetic_type(input) : input;
  for (std::int64_t turn = 0; turn < axes; ++turn) {
    const std::int64_t axis = grows ? axes - 1 - turn : turn;
    const std::int64_t dim = input.dim() - axes + axis;
    x = is_real ? resampled(name, x, dim, maps[axis]) : picked(name, x, dim, maps[axis]);
  }
  return x.to(input.dtype());
}

Tensor avg_pool(const char* name, std::int64_t axes, const Tensor& input, const Dims& kernel_size,
                const AvgPoolOptions& options, Location where) {
  const Op op(name, where, {{"input", input}});
  const Sliding sliding =
      pooling_window(op, input, axes, kernel_size, options.stride, options.padding, 1);
  const Dims size = count_windows(op, input, sliding, options.ceil_mode);
  std::vector<Resampling> maps(axes);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    maps[axis] = {.kind = Kind::average,
                  .inputs = input.shape()[axis - axes],
                  .outputs = size[axis],
                  .kernel = sliding.kernel[axis],
                  .stride = sliding.stride[axis],
                  .padding = sliding.padding[axis],
                  .counts_padding = options.count_include_pad};
  }
  return op.whole(resampled(name, input, maps), "kernel", sliding.kernel, "stride", sliding.stride,
                  "padding", sliding.padding, "ceil_mode", options.ceil_mode, "counts_padding",
                  options.count_include_pad);
}

Tensor adaptive_avg_pool(const char* name, std::int64_t axes, const Tensor& input,
                         const Dims& output_size, Location where) {
  const Op op(name, where, {{"input", input}});
  op.require_floating("input", input);
  require_images(op, input, axes);
  const Dims size = checked_option("output_size", output_size, axes, 1);
  std::vector<Resampling> maps(axes);
  Dims dims;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    maps[axis] = {.kind = Kind::adaptive_average,
                  .inputs = input.shape()[axis - axes],
                  .outputs = size[axis]};
    dims.push_back(axis - axes);
  }
  return std::ranges::max(size) == 1 ? mean(input, dims, {.keepdim = true})
                                     : op.whole(resampled(name, input, maps), "size", size);
}

void require_interpolable(const Op& op, const Tensor& input, const InterpolateOptions& options) {
  using Mode = InterpolationMode;
  if (options.mode == Mode::bilinear)
    op.require_rank("input", input, 4, "[N, C, H, W] for bilinear");
  if (options.mode == Mode::trilinear)
    op.require_rank("input", input, 5, "[N, C, D, H, W] for trilinear");
  if (input.dim() != 3 && input.dim() != 5)
    op.require_rank("input", input, 4, "[N, C] and then 1 to 3 spatial dims");
  require_images(op, input, input.dim() - 2);
  if (options.mode != Mode::nearest && !is_floating_point(input.dtype())) {
    op.fail<DTypeError>(
        fmt::format("input is {}, but a linear mode needs floating-point values", input.dtype()),
        "resize labels with InterpolationMode::nearest; convert an image with .to(DType::float32)");
  }
  if (options.mode == Mode::nearest && options.align_corners)
    op.fail<ValueError>("align_corners is only for the linear modes");
  const std::int64_t factors = std::ssize(options.scale_factor.values);
  if (options.size.empty() == (factors == 0))
    op.fail<ValueError>("either size or scale_factor is needed, and not both");
  if (factors > 1 && factors != input.dim() - 2)
    op.fail<ValueError>(fmt::format("scale_factor has {} numbers, but input has {} spatial dims",
                                    factors, input.dim() - 2));

  if (options.size.size() > 1 && std::ssize(options.size) != input.dim() - 2) {
    op.fail<ShapeError>(fmt::format("size is {}, but input has {} spatial dim{}", options.size,
                                    input.dim() - 2, input.dim() == 3 ? "" : "s"),
                        "input starts with a batch dim and a channel dim; add them with unsqueeze");
  }
}

Resampling interpolation(const Op& op, std::int64_t inputs, std::int64_t axis, std::int64_t axes,
                         const InterpolateOptions& options) {
  Resampling map = {
      .kind = options.mode == InterpolationMode::nearest ? Kind::nearest : Kind::linear,
      .inputs = inputs};
  const std::vector<double>& factors = options.scale_factor.values;
  if (factors.empty()) {
    map.outputs = checked_option("size", options.size, axes, 1)[axis];
  } else {
    map.step_outputs = factors[factors.size() == 1 ? 0 : axis];
    const double size = std::floor(static_cast<double>(inputs) * map.step_outputs);
    if (!(size >= 1 && size < 0x1p53))
      op.fail<ValueError>(
          fmt::format("scale_factor {} turns size {} into {}", map.step_outputs, inputs, size));
    map.outputs = static_cast<std::int64_t>(size);
  }
  // As in PyTorch, a factor that was given places the pixels, unless it leaves a linear dim as it
  // is.
  if (factors.empty() || options.align_corners ||
      (map.kind == Kind::linear && map.outputs == inputs)) {
    const std::int64_t ends = options.align_corners ? 1 : 0;
    map.step_inputs = static_cast<double>(inputs - ends);
    map.step_outputs = static_cast<double>(std::max<std::int64_t>(map.outputs - ends, 1));
    map.centre = options.align_corners ? 0 : 0.5;
  }
  return map;
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options, Location where) {
  const Op op("interpolate", where, {{"input", input}});
  require_interpolable(op, input, options);
  const std::int64_t axes = input.dim() - 2;
  std::vector<Resampling> maps(axes);
  for (std::int64_t axis = 0; axis < axes; ++axis)
    maps[axis] = interpolation(op, input.shape()[2 + axis], axis, axes, options);
  return op.whole(resampled("interpolate", input, maps), "linear",
                  options.mode != InterpolationMode::nearest, "factors",
                  options.scale_factor.values, "align_corners", options.align_corners);
}

Tensor avg_pool1d(const Tensor& input, const Dims& kernel_size, const AvgPoolOptions& options,
                  Location where) {
  return avg_pool("avg_pool1d", 1, input, kernel_size, options, where);
}

Tensor avg_pool2d(const Tensor& input, const Dims& kernel_size, const AvgPoolOptions& options,
                  Location where) {
  return avg_pool("avg_pool2d", 2, input, kernel_size, options, where);
}

Tensor avg_pool3d(const Tensor& input, const Dims& kernel_size, const AvgPoolOptions& options,
                  Location where) {
  return avg_pool("avg_pool3d", 3, input, kernel_size, options, where);
}

Tensor adaptive_avg_pool1d(const Tensor& input, const Dims& output_size, Location where) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size, where);
}

Tensor adaptive_avg_pool2d(const Tensor& input, const Dims& output_size, Location where) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size, where);
}

Tensor adaptive_avg_pool3d(const Tensor& input, const Dims& output_size, Location where) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size, where);
}

}  // namespace spool
