// ONNX's Resize. What `interpolate` can do goes to it. The rest is, along one axis at a time, a
// weighted sum of a few slices.

#include <algorithm>
#include <cmath>

#include "onnx/import/node.hpp"
#include "spool/ops/interpolation.hpp"

namespace spool::detail {
namespace {

struct ResizedAxis {
  std::int64_t inputs;
  std::int64_t outputs;
  double scale = 1;

  [[nodiscard]] bool is_idle() const { return inputs == outputs && scale == 1; }
};

class Resizer {
 public:
  explicit Resizer(OnnxNode& n)
      : n_(n),
        is_old_(n.instruction.op == "Upsample" || n.instruction.opset < 11),
        mode_(n.text("mode", "nearest")),
        coordinates_(is_old_ ? "asymmetric"
                             : n.text("coordinate_transformation_mode", "half_pixel")),
        rounding_(is_old_ ? "floor" : n.text("nearest_mode", "round_prefer_floor")) {
    for (const std::int64_t size : n.peek(0).shape()) axes_.push_back({size, size});
    const Integers dims = n.list("axes", OnnxNode::no_input, up_to(axes_.size()));
    has_sizes_ = n.has(3) && n.peek(3).numel() > 0;
    const OnnxAttribute* const listed = n.attribute("scales");
    const Reals given =
        listed != nullptr ? listed->reals : n.reals(is_old_ ? 1 : (has_sizes_ ? 3 : 2));
    n.require(given.size() == dims.size(), "scales or sizes");
    std::vector<ResizedAxis*> named;
    Reals scales;
    for (std::size_t i = 0; i < dims.size(); ++i) {
      named.push_back(&axes_[from_front(dims[i], std::ssize(axes_))]);
      scales.push_back(has_sizes_ ? given[i] / static_cast<double>(named[i]->inputs) : given[i]);
    }
    const std::string policy =
        has_sizes_ ? n.text("keep_aspect_ratio_policy", "stretch") : "stretch";
    for (std::size_t i = 0; i < dims.size(); ++i) {
      ResizedAxis& axis = *named[i];
      axis.scale = policy == "stretch"      ? scales[i]
                   : policy == "not_larger" ? std::ranges::min(scales)
                                            : std::ranges::max(scales);
      const double size = axis.scale * static_cast<double>(axis.inputs);
      n.require(size >= 1 - 1e-6 && size < 1 << 26, "scales or sizes");
      // A scale is a float, and is applied as one.
      axis.outputs =
          has_sizes_ ? std::llround(size) : static_cast<std::int64_t>(static_cast<float>(size));
    }
    has_sizes_ = has_sizes_ && policy == "stretch";
  }

  Tensor run() {
    if (const std::optional<InterpolateOptions> options = as_interpolation())
      return interpolate(n_.peek(0), *options);
    Tensor x = n_.peek(0);
    const DType dtype = x.dtype();
    if (mode_ != "nearest" && !is_floating_point(dtype)) x = x.to(DType::float32);
    for (std::int64_t d = 0; d < std::ssize(axes_); ++d) {
      if (!axes_[d].is_idle()) x = mode_ == "nearest" ? picked(x, d) : blended(x, d);
    }
    return x.to(dtype);
  }

 private:
  [[nodiscard]] std::optional<InterpolateOptions> as_interpolation() const {
    if (axes_.size() < 3 || axes_.size() > 5 || !axes_[0].is_idle() || !axes_[1].is_idle() ||
        mode_ == "cubic" || n_.flag("antialias"))
      return std::nullopt;
    const bool is_nearest = mode_ == "nearest";
    const bool is_centred = coordinates_ == "half_pixel" || coordinates_ == "pytorch_half_pixel";
    InterpolateOptions options = {
        .mode = is_nearest ? InterpolationMode::nearest : InterpolationMode::linear,
        .align_corners = coordinates_ == "align_corners"};
    bool suits =
        is_nearest ? (is_centred && rounding_.starts_with("round")) ||
                         (coordinates_ == "asymmetric" && rounding_ == "floor")
                   : (is_centred || options.align_corners) && is_floating_point(n_.peek(0).dtype());
    for (std::size_t d = 2; d < axes_.size(); ++d) {
      const ResizedAxis& axis = axes_[d];
      const bool is_exact = has_sizes_ || axis.scale * static_cast<double>(axis.inputs) ==
                                              static_cast<double>(axis.outputs);
      suits = suits && is_exact && (!is_nearest || axis.outputs % axis.inputs == 0) &&
              (coordinates_ != "pytorch_half_pixel" || axis.outputs > 1 || axis.inputs == 1);
      options.size.push_back(axis.outputs);
    }
    return suits ? std::optional(options) : std::nullopt;
  }

  /// Where an output lies among the inputs. Ties of the nearest fall as they do in `Real`.
  template <class Real>
  [[nodiscard]] Real place(const ResizedAxis& axis, std::int64_t output) const {
    const auto at = static_cast<Real>(output);
    const auto scale = static_cast<Real>(axis.scale);
    const auto inputs = static_cast<Real>(axis.inputs);
    const auto outputs = static_cast<Real>(axis.outputs);
    constexpr Real half = 0.5;
    if (coordinates_ == "asymmetric") return at / scale;
    if (coordinates_ == "tf_half_pixel_for_nn") return (at + half) / scale;
    if (coordinates_ == "align_corners") return outputs > 1 ? at * (inputs - 1) / (outputs - 1) : 0;
    if (coordinates_ == "pytorch_half_pixel" && outputs == 1) return 0;
    const Real shift =
        coordinates_ == "half_pixel_symmetric" ? (inputs - (outputs / scale)) / 2 : 0;
    return shift + ((at + half) / scale) - half;
  }

  [[nodiscard]] Tensor picked(const Tensor& x, std::int64_t dim) const {
    const ResizedAxis& axis = axes_[dim];
    Integers sources;
    for (std::int64_t i = 0; i < axis.outputs; ++i) {
      const auto at = place<float>(axis, i);
      const bool rounds_up =
          rounding_ == "ceil" || rounding_ == "round_prefer_floor" || (is_old_ && axis.scale < 1);
      const float slack = rounding_.starts_with("round") ? 0.5F : 0;
      const float source = rounds_up ? std::ceil(at - slack) : std::floor(at + slack);
      sources.push_back(std::clamp<std::int64_t>(std::llround(source), 0, axis.inputs - 1));
    }
    return index_select(x, dim, tensor(sources).to(x.device()));
  }

  [[nodiscard]] double weight_at(double distance) const {
    const double d = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    const double a = n_.real("cubic_coeff_a", -0.75);
    if (d <= 1) return ((((a + 2) * d) - (a + 3)) * d * d) + 1;
    return d < 2 ? a * (((((d - 5) * d) + 8) * d) - 4) : 0;
  }

  [[nodiscard]] Tensor blended(const Tensor& x, std::int64_t dim) const {
    const ResizedAxis& axis = axes_[dim];
    const double squeeze = n_.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
    const auto reach = static_cast<std::int64_t>(std::ceil((mode_ == "linear" ? 1 : 2) / squeeze));
    Integers sources;  // [outputs, 2 * reach], like the next.
    Reals weights;
    for (std::int64_t i = 0; i < axis.outputs; ++i) {
      const auto at = place<double>(axis, i);
      const std::int64_t below = std::llround(std::floor(at));
      for (std::int64_t tap = below + 1 - reach; tap <= below + reach; ++tap) {
        sources.push_back(std::clamp<std::int64_t>(tap, 0, axis.inputs - 1));
        const bool counts = sources.back() == tap || !n_.flag("exclude_outside");
        weights.push_back(counts ? weight_at((static_cast<double>(tap) - at) * squeeze) : 0);
      }
    }
    const Tensor places = tensor(sources, {axis.outputs, 2 * reach}, {.device = x.device()});
    const Tensor raw = tensor(weights, places.shape(), {DType::float64});
    const Tensor shares = (raw / sum(raw, 1, {.keepdim = true})).to(x.dtype()).to(x.device());
    Integers along(axes_.size(), 1);
    along[dim] = axis.outputs;
    const auto term = [&](std::int64_t tap) {
      return index_select(x, dim, places.select(1, tap)) * shares.select(1, tap).reshape(along);
    };
    Tensor total = term(0);
    for (std::int64_t tap = 1; tap < 2 * reach; ++tap) total += term(tap);
    return total;
  }

  OnnxNode& n_;
  bool is_old_;
  std::string mode_;
  std::string coordinates_;
  std::string rounding_;
  bool has_sizes_ = false;
  std::vector<ResizedAxis> axes_;
};

}  // namespace

Tensor resized(OnnxNode& n) { return Resizer(n).run(); }

}  // namespace spool::detail
