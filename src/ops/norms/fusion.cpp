#include "ops/norms/fusion.hpp"

#include <cmath>
#include <optional>

#include "core/deferred.hpp"
#include "core/derived.hpp"
#include "core/known_values.hpp"

namespace spool::detail {
namespace {

struct DeferredNorm final : Deferred {
  void write(const Tensor& out) const override {
    launch(kernel::BatchNorm{x, norm, statistics ? &*statistics : nullptr, addend, out});
  }

  Tensor x;
  BatchNorm norm;
  std::optional<BatchStatistics> statistics;
  Tensor addend;
};

/// Marks the output of a ReLU with the norm whose output was its input.
struct RectifiedNorm final : Attachment {
  Tensor mean;
};

struct DeferredMask final : Deferred {
  void write(const Tensor& out) const override {
    const std::array inputs = {Input{&out, {}}, Input{&y, {}}};
    launch(kernel::Map{formula::ReluGradient(), out.dtype(), inputs, out});
  }

  Tensor y;
  Tensor mean;
};

struct ConvInputs {
  Convolution conv;
  Tensor x;
  Tensor weight;
  Tensor bias;
  std::optional<Epilogue> epilogue = {};
};

struct DeferredConv final : Deferred {
  [[nodiscard]] kernel::Conv call(const Tensor& out) const {
    const auto& [conv, x, weight, bias, epilogue] = inputs;
    return {conv, x, weight, bias, out, epilogue ? &*epilogue : nullptr};
  }
  void write(const Tensor& out) const override { launch(call(out)); }

  ConvInputs inputs;
};

void defer_conv(const Tensor& out, ConvInputs inputs) {
  auto recipe = std::make_unique<DeferredConv>();
  recipe->inputs = std::move(inputs);
  defer(out, std::move(recipe));
}

/// A weight with each output's filters times its `scale`, in its arithmetic type. It is undefined
/// if that is not finite.
struct FoldedWeight final : Attachment {
  std::vector<double> scale;
  Tensor weight;
};

Tensor as_vector(const std::vector<double>& values, const Tensor& like) {
  const Tensor wide =
      wrap(values.data(), {values.size()}, {1}, DType::float64, like.device(), nullptr, true);
  Tensor vector = allocate(wide.shape(), arithmetic_type(like.dtype()), like.device());
  launch(kernel::Copy{wide, vector});
  return vector;
}

Tensor folded_weight(const Tensor& weight, const std::vector<double>& scale) {
  if (const auto kept = derived_from<FoldedWeight>(weight); kept && kept->scale == scale)
    return kept->weight;
  const auto folded = std::make_shared<FoldedWeight>();
  folded->scale = scale;
  folded->weight = allocate_like(weight, arithmetic_type(weight.dtype()));
  Shape strides = std::vector<std::int64_t>(weight.dim());
  strides[0] = 1;
  const Tensor factors = view_of(as_vector(scale, weight), weight.shape(), strides);
  const std::array inputs = {Input{&weight, {}}, Input{&factors, {}}};
  launch(kernel::Map{formula::Multiply(), factors.dtype(), inputs, folded->weight});
  if (find_beyond({&folded->weight, 1}, HUGE_VAL)) folded->weight = {};
  keep_derived(weight, folded);
  return folded->weight;
}

/// Whether argument `i`, which has this recipe, can have the other argument added to it.
bool can_add(const Op& op, std::size_t i, const formula::Any& formula, const Deferred& recipe) {
  if (!std::holds_alternative<formula::Add>(formula)) return false;
  const Tensor& other = op[1 - i];
  return other.defined() && computes_on_host(other) && other.dtype() == op[i].dtype() &&
         recipe.is_for(other) && !is_borrowed(other);
}

bool join_norm(const Op& op, std::size_t i, const formula::Any& formula) {
  auto* const recipe = recipe_of<DeferredNorm>(op[i]);
  if (recipe == nullptr) return false;
  if (std::holds_alternative<formula::Relu>(formula)) {
    const auto mark = std::make_shared<RectifiedNorm>();
    if (recipe->statistics && !recipe->addend.defined()) mark->mean = recipe->statistics->mean;
    recipe->norm.rectifies = true;
    settle(op[i]);
    if (mark->mean.defined()) keep_derived(op[i], mark);
    return true;
  }
  if (recipe->addend.defined() || !can_add(op, i, formula, *recipe)) return false;
  settle(op[1 - i]);
  recipe->addend = op[1 - i];
  return true;
}

bool join_conv(const Op& op, std::size_t i, const formula::Any& formula) {
  auto* const recipe = recipe_of<DeferredConv>(op[i]);
  if (recipe == nullptr || op[i].dim() != 4) return false;
  Epilogue epilogue = recipe->inputs.epilogue.value_or(Epilogue());
  if (!recipe->inputs.epilogue && can_add(op, i, formula, *recipe)) {
    settle(op[1 - i]);
    recipe->inputs.epilogue = Epilogue{op[1 - i]};
    return true;
  }
  if (std::holds_alternative<formula::Relu>(formula)) {
    epilogue.low = 0;
  } else if (std::holds_alternative<formula::Clamp>(formula)) {
    epilogue.low = op.args()[1].number->to<double>();
    epilogue.high = op.args()[2].number->to<double>();
  } else {
    return false;
  }
  recipe->inputs.epilogue = epilogue;
  settle(op[i]);
  return true;
}

}  // namespace

void measure_batch(const Tensor& x, const BatchNorm& norm, const BatchStatistics& statistics) {
  bool is_measured = false;
  if (is_deferred(x)) {
    follow_recipe(x, [&](const Deferred& recipe, const Tensor& out) {
      const auto* const conv = dynamic_cast<const DeferredConv*>(&recipe);
      is_measured = conv != nullptr && conv->is_for(x) && !conv->inputs.epilogue;
      if (!is_measured) {
        recipe.write(out);
        return;
      }
      const kernel::Conv source = conv->call(out);
      launch(x.device(), kernel::MeasureBatch{out, norm, statistics, &source});
    });
  }
  if (!is_measured) launch(x.device(), kernel::MeasureBatch{x, norm, statistics});
}

void normalize_into(const Tensor& out, const Tensor& x, const BatchNorm& norm,
                    const BatchStatistics* statistics) {
  if (x.device() == Device::meta() || x.numel() == 0 ||
      !may_defer({&x, &norm.weight, &norm.bias, &norm.running_mean, &norm.running_var})) {
    launch(kernel::BatchNorm{x, norm, statistics, {}, out});
    return;
  }
  auto recipe = std::make_unique<DeferredNorm>();
  recipe->x = x;
  recipe->norm = norm;
  if (statistics != nullptr) recipe->statistics = *statistics;
  defer(out, std::move(recipe));
}

Tensor join_deferred(const Op& op, const formula::Any& formula) {
  if (checks_numerics()) return {};
  for (std::size_t i = 0; i < op.args().size(); ++i) {
    if (op.is_spare(i) && (join_norm(op, i, formula) || join_conv(op, i, formula)))
      return op.take(i);
  }
  return {};
}

bool defer_relu_gradient(const Tensor& g, const Tensor& y) {
  const auto mark = y.dim() > 1 ? derived_from<RectifiedNorm>(y) : nullptr;
  if (!mark || !mark->is_for(g) || g.dtype() != y.dtype() || is_deferred(g) ||
      !can_keep_derived(g) || is_followed(g) || Tracing::active != nullptr || !is_exclusive(g))
    return false;
  auto recipe = std::make_unique<DeferredMask>();
  recipe->y = y;
  recipe->mean = mark->mean;
  note_exposed(g, false);
  defer(g, std::move(recipe), true);
  return true;
}

bool take_relu_gradient(const Tensor& g, const Tensor& mean) {
  const auto* const recipe = recipe_of<DeferredMask>(g);
  if (recipe == nullptr ||
      TensorAccess::view(recipe->mean)->storage != TensorAccess::view(mean)->storage)
    return false;
  drop_recipe(*TensorAccess::view(g)->storage);
  return true;
}

void convolve_into(const Op& op, const Convolution& conv, const Tensor& out) {
  if (!host_may_defer(out, {&op[0], &op[2]}) || !can_keep_derived(op[1])) {
    launch(kernel::Conv{conv, op[0], op[1], op[2], out});
    return;
  }
  defer_conv(out, {conv, op[0], op[1], op[2]});
}

bool fold_norm(const Tensor& x, const BatchNorm& norm, const Tensor& out) {
  // Folding changes the last bits, which a tape's checkpoint must get again.
  if (Storage::present_run != 0 || !is_deferred(x) || !is_exclusive(x)) return false;
  const std::optional<ConvInputs> recipe = part_of_recipe(x, &DeferredConv::inputs);
  if (!recipe || recipe->epilogue) return false;
  const auto values = [&](const Tensor& t, double otherwise) {
    return t.defined() ? t.to_vector<double>() : std::vector<double>(x.size(1), otherwise);
  };
  std::vector<double> scale = values(norm.weight, 1);
  std::vector<double> shift = values(norm.bias, 0);
  const std::vector<double> bias = values(recipe->bias, 0);
  const std::vector<double> mean = values(norm.running_mean, 0);
  const std::vector<double> variance = values(norm.running_var, 1);
  for (std::size_t c = 0; c < scale.size(); ++c) {
    scale[c] /= std::sqrt(variance[c] + norm.eps);
    shift[c] += (bias[c] - mean[c]) * scale[c];
    // Past these, a weight could vanish, or Winograd's method would take it for an outlier.
    if (!(std::abs(scale[c]) < 0x1p10 && std::abs(shift[c]) < 0x1p60) ||
        (scale[c] != 0 && std::abs(scale[c]) < 0x1p-60))
      return false;
  }
  const Tensor weight = folded_weight(recipe->weight, scale);
  if (!weight.defined()) return false;
  defer_conv(out, {recipe->conv, recipe->x, weight, as_vector(shift, out)});
  if (!may_defer({})) settle(out);
  return true;
}

}  // namespace spool::detail
