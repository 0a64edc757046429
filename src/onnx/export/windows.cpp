// Convolutions, pools and interpolation.

#include <algorithm>
#include <cmath>

#include "onnx/export/site.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {
namespace {

Settings window_settings(const Site& s) {
  const Integers padding = s.integers("padding");
  Integers pads = padding;
  pads.insert(pads.end(), padding.begin(), padding.end());
  Settings settings = {
      {"kernel_shape", s.integers("kernel")}, {"strides", s.integers("stride")}, {"pads", pads}};
  if (s.attribute("dilation") != nullptr) settings.push_back({"dilations", s.integers("dilation")});
  return settings;
}

/// How much larger a transposed convolution's output is than its last window needs.
Integers output_padding(const Site& s) {
  Integers extra;
  for (std::int64_t a = 0; a + 2 < s.rank(); ++a) {
    const std::int64_t stride = s.integers("stride")[a];
    const std::int64_t reach = (s.integers("dilation")[a] * (s.integers("kernel")[a] - 1)) + 1 -
                               (2 * s.integers("padding")[a]);
    Series left = s.sizes(Site::output, 2 + a);
    std::ranges::transform(left, s.sizes(0, 2 + a), left.begin(), [&](double out, double in) {
      return out - ((in - 1) * static_cast<double>(stride)) - static_cast<double>(reach);
    });
    extra.push_back(static_cast<std::int64_t>(s.steady(left)));
  }
  return extra;
}

Wire write_conv(const Site& s) {
  Settings settings = window_settings(s);
  settings.push_back({"group", s.integer("groups")});
  const Wires inputs = {s.wide(0), s.wide(1), s.wide(2)};
  if (s.integer("transposed") == 0) return s.b.op("Conv", inputs, settings);
  const Integers extra = output_padding(s);
  if (std::ranges::equal(extra, s.integers("stride"), std::less())) {
    settings.push_back({"output_padding", extra});
    return s.b.op("ConvTranspose", inputs, settings);
  }
  // ONNX Runtime wants it less than the stride, so the whole result is made, and then padded.
  Integers pads(2 * s.rank());
  for (std::size_t a = 0; a < extra.size(); ++a) {
    pads[2 + a] = -s.integers("padding")[a];
    pads[s.rank() + 2 + a] = extra[a] + pads[2 + a];
  }
  std::erase_if(settings, [](const Setting& setting) { return setting.name == "pads"; });
  const Wire out =
      s.b.op("Pad", {s.b.op("ConvTranspose", {inputs[0], inputs[1]}, settings), s.b.list(pads)});
  return s.has(2) ? out + lying_along(inputs[2], 1, s.rank()) : out;
}

/// ONNX's pools need the batch dim.
Wire pooled(const Site& s, const char* type, const Settings& settings, std::int64_t axes) {
  const Integers batch = s.rank() == axes + 2 ? Integers() : Integers{0};
  return without_dims(s.b.op(type, {with_dims_at(s.wide(0), batch)}, settings), batch);
}

Wire write_pool(const Site& s, const char* type) {
  Settings settings = window_settings(s);
  if (s.integer("ceil_mode") != 0) {
    s.b.need_opset(22);  // Before it, a last window could start in the padding.
    settings.push_back({"ceil_mode", 1});
  }
  if (s.attribute("counts_padding") != nullptr)
    settings.push_back({"count_include_pad", s.integer("counts_padding")});
  return pooled(s, type, settings, std::ssize(s.integers("kernel")));
}

/// Windows of unequal lengths are differences of running sums, which are kept in float64.
Wire write_adaptive_pool(const Site& s) {
  const std::int64_t axes = std::ssize(s.varying("size"));
  Integers kernel;
  for (std::int64_t d = -axes; d < 0; ++d) {
    const Series inputs = s.sizes(0, d);
    const Series outputs = s.sizes(Site::output, d);
    if (is_steady(inputs) && is_steady(outputs) && std::fmod(inputs[0], outputs[0]) == 0)
      kernel.push_back(static_cast<std::int64_t>(inputs[0] / outputs[0]));
  }
  if (std::ssize(kernel) == axes)
    return pooled(s, "AveragePool", {{"kernel_shape", kernel}, {"strides", kernel}}, axes);

  Wire x = s.as(0, DType::float64);
  for (std::int64_t dim = s.rank() - axes; dim < s.rank(); ++dim) {
    const Wire inputs = size_along(x, dim);
    const Wire outputs = s.fitted(s.sizes(Site::output, dim));
    const Wire first = counting_to(outputs) * inputs / outputs;
    const Wire last = (((counting_to(outputs) + 1) * inputs) - 1) / outputs;
    const Wire sums = s.b.op("CumSum", {x, s.b.number(dim, DType::int64)});
    const auto at = [&](const Wire& of, const Wire& places) {
      return s.b.op("Gather", {of, places}, {{"axis", dim}});
    };
    x = (at(sums, last) - at(sums, first) + at(x, first)) /
        lying_along((last - first + 1).to(DType::float64), dim, s.rank());
  }
  return x;
}

/// One dim of an interpolation, with the arithmetic of core/resampling.hpp.
Wire resampled_along(const Site& s, const Wire& x, std::int64_t dim, std::optional<double> factor) {
  const bool is_linear = s.integer("linear") != 0;
  const Wire count = size_along(x, dim);
  const Wire inputs = count.to(DType::float64);
  const Wire outputs = factor ? mapped("Floor", inputs * *factor)
                              : s.fitted(s.sizes(Site::output, dim), DType::float64);
  const Wire steps = counting_to(outputs.to(DType::int64)).to(DType::float64);
  Wire at = s.integer("align_corners") != 0 ? steps * (inputs - 1) / combined("Max", outputs - 1, 1)
            : factor                        ? (steps + 0.5) / *factor
                                            : (steps + 0.5) * inputs / outputs;
  if (is_linear && s.integer("align_corners") == 0)
    at = pick(is_equal(inputs, outputs), steps, combined("Max", at - 0.5, 0));
  const auto taken = [&](const Wire& places) {
    return s.b.op("Gather", {x, combined("Min", places, count - 1)}, {{"axis", dim}});
  };
  const Wire below = at.to(DType::int64);
  if (!is_linear) return taken(below);
  const Wire past = lying_along((at - below.to(DType::float64)).to(x.dtype), dim, s.rank());
  return (taken(below) * (1 - past)) + (taken(below + 1) * past);
}

Wire write_interpolation(const Site& s) {
  const std::vector<Series> given = s.varying("factors");
  std::vector<std::optional<double>> factors;
  Reals whole_factors = {1, 1};
  for (std::int64_t d = 2; d < s.rank(); ++d) {
    factors.push_back(given.empty()
                          ? std::nullopt
                          : std::optional(s.steady(given[given.size() == 1 ? 0 : d - 2])));
    const double factor = factors.back().value_or(s.sizes(Site::output, d)[0] / s.sizes(0, d)[0]);
    if (factor == std::floor(factor) &&
        std::ranges::equal(s.sizes(Site::output, d), s.sizes(0, d),
                           [&](double out, double in) { return out == in * factor; }))
      whole_factors.push_back(factor);
  }
  // Resize works in float32, where a size may round otherwise, or a tie fall the other way.
  const bool is_linear = s.integer("linear") != 0;
  const bool is_whole = std::ssize(whole_factors) == s.rank();
  Wire x = s.wide(0);
  if (x.dtype != DType::float32 || (!is_whole && (!is_linear || !given.empty()))) {
    for (std::int64_t d = 2; d < s.rank(); ++d) x = resampled_along(s, x, d, factors[d - 2]);
    return x;
  }
  const char* const centred = s.integer("align_corners") != 0 ? "align_corners" : "half_pixel";
  const Settings settings = {
      {"mode", is_linear ? "linear" : "nearest"},
      {"nearest_mode", "floor"},
      {"coordinate_transformation_mode", is_linear ? centred : "asymmetric"}};
  if (!is_whole) return s.b.op("Resize", {x, {}, {}, s.shape()}, settings);
  return s.b.op("Resize",
                {x, {}, s.b.constant(tensor(whole_factors, {s.rank()}, {DType::float32}))},
                settings);
}

}  // namespace

Writers window_writers() {
  Writers all = {SPOOL_ONNX_WRITER("Conv", write_conv(s)),
                 SPOOL_ONNX_WRITER("interpolate", write_interpolation(s))};
  for (const char* kind : {"max_pool1d", "max_pool2d", "max_pool3d"})
    all.insert(SPOOL_ONNX_WRITER(kind, write_pool(s, "MaxPool")));
  for (const char* kind : {"avg_pool1d", "avg_pool2d", "avg_pool3d"})
    all.insert(SPOOL_ONNX_WRITER(kind, write_pool(s, "AveragePool")));
  for (const char* kind : {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"})
    all.insert(SPOOL_ONNX_WRITER(kind, write_adaptive_pool(s)));
  return all;
}

}  // namespace spool::detail
