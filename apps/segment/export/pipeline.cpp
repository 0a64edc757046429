#include "export/pipeline.hpp"

#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "export/traced_levels.hpp"
#include "model/json.hpp"

namespace spool::segment {
namespace {

/// ONNX has no way to refuse an input. But a runtime stops at an index that is out of range, and
/// names the node, which is named after the module that it is in.
class Guard : public nn::Module {
 public:
  explicit Guard(const std::string& complaint) : lookup_(child(complaint, Lookup())) {}

  /// A zero, to add to the result.
  [[nodiscard]] Tensor unless(const Tensor& is_wrong) const { return lookup_(is_wrong); }

 private:
  struct Lookup : nn::Layer {
    Tensor forward(Tensor is_wrong) const override {
      return index_select(zeros({1}), 0, is_wrong.to(DType::int64));
    }
  };

  Lookup& lookup_;
};

/// `reoriented`, in ops.
Tensor turned(const Tensor& voxels, const std::string& from, const std::string& to) {
  if (from == to) return voxels;
  Dims order = {0, 1, 0, 0, 0};
  Dims reversed;
  for (std::int64_t i = 0; i < 3; ++i) {
    const std::int64_t own = std::ranges::find(from, axis_of(to[i]), axis_of) - from.begin();
    order[4 - i] = 4 - own;
    if (from[own] != to[i]) reversed.push_back(4 - i);
  }
  return reversed.empty() ? voxels.permute(order) : flip(voxels.permute(order), reversed);
}

/// 0, 1, 2 and so on, as float64, for each place along a dim.
Tensor places_along(const Tensor& x, std::int64_t dim) {
  Tensor line = x;
  for (std::int64_t d = x.dim(); d-- > 0;) line = d == dim ? line : line.select(d, 0);
  return cumsum((line > 0).to(DType::float64) * 0 + 1, 0) - 1;
}

/// The places of a line that is `ratio` times as long, to the nearest. A trace cannot follow that
/// arithmetic in C++, but it does know that `interpolate` rounds down.
Tensor stretched_places(const Tensor& places, double ratio) {
  const Tensor twice = interpolate(places.reshape({1, 1, -1}), {.scale_factor = 2 * ratio});
  return places_along(twice.slice(2, 0, std::nullopt, 2), 2);
}

/// `Resampling` along one dim, onto these places.
Tensor resampled_onto(const Tensor& x, std::int64_t dim, const Tensor& places) {
  const Tensor old = places_along(x, dim);
  const Tensor last = old.select(0, -1);
  const Tensor count = places.select(0, -1) + 1;
  const Tensor centres = minimum(maximum(((places + 0.5) * (last + 1) / count) - 0.5, 0), last);
  const Tensor weights =
      maximum(maximum((last + 1) / count, 1) - abs(old.unsqueeze(1) - centres.unsqueeze(0)), 0);
  return matmul(x.transpose(dim, -1), (weights / sum(weights, 0)).to(DType::float32))
      .transpose(dim, -1);
}

/// The network's logits, for an input of any size.
Tensor whole_logits(const Model& model, const Tensor& x) {
  Tensors parts = {x};
  for (const std::int64_t axis : model.input.positions) {
    const Tensor places = places_along(x, 2 + axis);
    Tensor line = std::numbers::sqrt3 * ((((2 * places) + 1) / (places.select(0, -1) + 1)) - 1);
    for (std::int64_t d = 3 + axis; d < x.dim(); ++d) line = line.unsqueeze(-1);
    parts.push_back(line.to(DType::float32).expand(x.slice(1, 0, 1).shape()));
  }
  const Shape units = model.architecture.units();
  Dims padding;
  for (std::int64_t d = x.dim(); d-- > 2;) {
    padding.push_back(0);
    padding.push_back(rounded_up(x.size(d), units[d - 2]) - x.size(d));
  }
  Tensor logits = (*model.net)(pad(cat(parts, 1), padding, {.mode = PadMode::replicate}));
  for (std::int64_t d = 2; d < x.dim(); ++d) logits = logits.slice(d, 0, x.size(d));
  return logits;
}

class Pipeline {
 public:
  Pipeline(const Model& model, const Layout& layout) : model_(model), layout_(layout) {
    if (!model.input.layouts) return;
    const Spacing own = layout.standard_spacing();
    static_cast<void>(
        size_at(filled(3, 64), own, model.input.spacing, "a volume"));  // It may refuse.
    for (std::int64_t i = 0; i < 3; ++i) {
      const double ratio = own[i] / model.input.spacing[i];
      if (std::abs(ratio - 1) >= least_resampling) ratios_[4 - i] = ratio;
    }
  }

  Tensor operator()(const Tensor& image) const {
    const std::string stored = model_.input.layouts ? layout_.orientation : standard_orientation;
    const auto [scaled, is_misfit] =
        scaled_in_ops(model_.input, turned(image, stored, standard_orientation));
    Tensor x = scaled + units_.unless(is_misfit);
    for (const auto& [dim, ratio] : ratios_) {
      x = x + thickness_.unless(traced_size(x.size(dim), x) == 1);
      x = resampled_onto(x, dim, stretched_places(places_along(x, dim), ratio));
    }
    x = softmax(whole_logits(model_, x), 1);
    for (const auto& [dim, ratio] : ratios_) x = resampled_onto(x, dim, places_along(scaled, dim));
    return turned(x, standard_orientation, stored);
  }

 private:
  const Model& model_;
  const Layout& layout_;
  std::map<std::int64_t, double> ratios_;  ///< By the dims that are resampled.
  Guard units_ = Guard("the image is not in the units of the training images");
  Guard thickness_ = Guard("the volume is one voxel thick");
};

}  // namespace

void export_pipeline(const Model& model, const Layout& layout, const std::string& path) {
  const std::int64_t axes = model.architecture.axes;
  onnx::SaveOptions options = {.dynamic = {{"batch", 0}, {"height", -2}, {"width", -1}},
                               .input_names = {"image"},
                               .output_names = {"probabilities"}};
  if (axes == 3) options.dynamic.push_back({"depth", 2});
  std::vector<std::string> names;
  while (names.size() < model.classes.values.size())
    names.push_back(model.classes.name(names.size()));
  options.metadata = {{"mask_values", dumped(model.classes.values)},
                      {"class_names", dumped(names)}};
  if (model.input.layouts) {
    options.metadata["orientation"] = layout.orientation;
    options.metadata["voxel_size"] = dumped(layout.spacing);
  }
  Shape shape = {2, model.input.channels};
  for (std::int64_t a = 0; a < axes; ++a) shape.push_back(70 + a);
  onnx::save(path, Pipeline(model, layout), {zeros(shape)}, options);
}

}  // namespace spool::segment
