// ONNX's convolutions, pools, norms, resizing, attention, losses and random ops.

#include <algorithm>
#include <cmath>

#include "onnx/node.hpp"

namespace onnx {
namespace {

constexpr const char* random_numbers = "difference Random numbers";

/// A window's attributes. ONNX may pad the two sides differently.
struct Window {
  Window(Node& n, const Integers& own_kernel, bool transposed = false)
      : kernel(n.list("kernel_shape", SIZE_MAX, own_kernel)),
        axes(kernel.size()),
        stride(n.list("strides", SIZE_MAX, Integers(axes, 1))),
        dilation(n.list("dilations", SIZE_MAX, Integers(axes, 1))) {
    const Integers pads = n.list("pads", SIZE_MAX, Integers(2 * axes));
    const std::string automatic = n.text("auto_pad", "NOTSET");
    for (std::size_t a = 0; a < axes; ++a) {
      const std::int64_t size = n[0].shape()[2 + a];
      const std::int64_t span = (dilation[a] * (kernel[a] - 1)) + 1;
      const std::int64_t total =
          transposed ? span - stride[a] : ((size - 1) / stride[a] * stride[a]) + span - size;
      const bool same = automatic.starts_with("SAME");
      before.push_back(same ? (total + (automatic == "SAME_LOWER" ? 1 : 0)) / 2 : pads[a]);
      after.push_back(same ? total - before[a] : pads[axes + a]);
    }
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

  Integers kernel;
  std::size_t axes;
  Integers stride;
  Integers dilation;
  Integers before;
  Integers after;
};

Integers spatial(const Tensor& t) { return {t.shape().begin() + 2, t.shape().end()}; }

template <class F>
F for_axes(std::size_t axes, F one, F two, F three) {
  return std::array{one, two, three}.at(axes - 1);
}

template <class Options>
using Convolve = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const Options&, Location);

Tensor convolution(Node& n) {
  const Window w(n, spatial(n[1]));
  const bool even = w.before == w.after;
  return for_axes<Convolve<ConvOptions>>(w.axes, conv1d, conv2d, conv3d)(
      even ? n[0] : pad(n[0], w.border()), n[1], n[2],
      {w.stride, even ? Dims(w.before) : Dims(0), w.dilation, n.integer("group", 1)},
      Location::current());
}

Tensor transposed_convolution(Node& n) {
  const Window w(n, spatial(n[1]), true);
  const bool even = w.before == w.after;
  const auto run = [&](const Integers& extra) {
    const Tensor out = for_axes<Convolve<ConvTransposeOptions>>(w.axes, conv_transpose1d,
                                                                conv_transpose2d, conv_transpose3d)(
        n[0], n[1], n[2],
        {w.stride, even ? Dims(w.before) : Dims(0), extra, n.integer("group", 1), w.dilation},
        Location::current());
    return even ? out : pad(out, w.border(-1));
  };
  Integers extra = n.list("output_padding", SIZE_MAX, Integers(w.axes));
  const Integers wanted = n.list("output_shape");
  for (std::size_t a = 0; a < wanted.size(); ++a) extra[a] = wanted[a] - spatial(run({0}))[a];
  return run(extra);
}

Tensor max_pool(Node& n) {
  if (n.wants(1)) n.lacks("output Indices");
  if (!is_floating_point(n[0].dtype()))
    throw Excluded(fmt::format("dtype {} in MaxPool", n[0].dtype()));
  const Window w(n, {});
  const Tensor x = w.pads_itself() ? n[0] : pad(n[0], w.border(), {.value = -HUGE_VAL});
  return for_axes(w.axes, max_pool1d, max_pool2d, max_pool3d)(
      x, w.kernel,
      {w.stride, w.pads_itself() ? Dims(w.before) : Dims(0), w.dilation,
       n.integer("ceil_mode", 0) != 0},
      Location::current());
}

Tensor average_pool(Node& n) {
  const Window w(n, {});
  if (std::ranges::max(w.dilation) > 1) n.lacks("dilations");
  const bool counts_padding = n.integer("count_include_pad", 0) != 0;
  const auto pool = [&](const Tensor& x, const Dims& padding) {
    return for_axes(w.axes, avg_pool1d, avg_pool2d, avg_pool3d)(
        x, w.kernel, {w.stride, padding, n.integer("ceil_mode", 0) != 0, counts_padding},
        Location::current());
  };
  if (w.pads_itself()) return pool(n[0], w.before);
  const Tensor means = pool(pad(n[0], w.border()), 0);
  return counts_padding ? means : means / pool(pad(ones_like(n[0]), w.border()), 0);
}

Tensor resized(Node& n) {
  const std::string mode = n.text("mode", "nearest");
  const std::string coordinates = n.text("coordinate_transformation_mode", "half_pixel");
  const std::string rounding = n.text("nearest_mode", "round_prefer_floor");
  if (mode == "cubic") n.lacks("mode cubic");
  if (n.integer("antialias", 0) != 0) n.lacks("antialias");
  if (n.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    n.lacks("keep_aspect_ratio_policy");
  if (mode == "nearest" && (coordinates != "half_pixel" || !rounding.starts_with("round")))
    throw Excluded("difference Nearest resize");
  if (coordinates != "half_pixel" && coordinates != "align_corners")
    n.lacks("coordinate_transformation_mode " + coordinates);
  if (mode == "nearest" && rounding == "round_prefer_floor")
    n.may_differ = "difference Nearest resize";

  const bool has_sizes = n[3].defined();
  const Reals given = reals(n[n.op == "Upsample" ? 1 : (has_sizes ? 3 : 2)]);
  const Integers axes = n.list("axes", SIZE_MAX, {0, 1, 2, 3});
  Reals amounts(2);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] >= 2) amounts.at(axes[i] - 2) = given[i];
  }
  // ONNX puts the last corner where the size would be before it is rounded down.
  if (coordinates == "align_corners" && !has_sizes)
    n.may_differ = "attribute Resize align_corners with scales that give no whole size";
  return interpolate(
      n[0], {.size = has_sizes ? Dims(Integers(amounts.begin(), amounts.end())) : Dims(),
             .scale_factor = has_sizes ? ScaleFactors() : amounts,
             .mode = mode == "linear" ? InterpolationMode::bilinear : InterpolationMode::nearest,
             .align_corners = coordinates == "align_corners"});
}

Tensors batch_normalized(Node& n) {
  n.integer("is_test", 1);
  const double share = 1 - n.real("momentum", 0.9);
  const Parameter means("mean", n[3]);
  const Parameter variances("var", n[4]);
  const Tensor y = batch_norm(n[0], means, variances, n[1], n[2],
                              {n.integer("training_mode", 0) != 0, share, n.real("epsilon", 1e-5)});
  // ONNX keeps the biased variance.
  const double count = static_cast<double>(n[0].numel()) / static_cast<double>(n[3].numel());
  return {y, means, lerp(n[4] * (1 - share), variances, (count - 1) / count)};
}

Tensors over_last_dims(Node& n) {
  n.integer("stash_type", 1);
  const double eps = n.real("epsilon", 1e-5);
  const Integers all(n[0].shape().begin(), n[0].shape().end());
  const Integers shape(all.begin() + ((n.integer("axis", -1) + n[0].dim()) % n[0].dim()),
                       all.end());
  if (n.op == "RMSNormalization") return {rms_norm(n[0], shape, n[1], {eps})};
  Dims dims;
  while (dims.size() < shape.size()) dims.push_back(-1 - std::ssize(dims));
  return {layer_norm(n[0], shape, n[1], n[2], {eps}), mean(n[0], dims, {.keepdim = true}),
          rsqrt(var(n[0], dims, {.correction = 0, .keepdim = true}) + eps)};
}

Tensors attention(Node& n) {
  if (n.real("softcap", 0) != 0) n.lacks("softcap");
  if (n.wants(3)) n.lacks("output qk_matmul_output");
  if (n[6].defined()) n.lacks("input nonpad_kv_seqlen");
  const auto heads = [&](std::size_t i, const char* count) {
    return n[i].dim() == 4 ? n[i]
                           : n[i].reshape({n[i].size(0), n[i].size(1), n.integer(count, 1), -1})
                                 .transpose(1, 2);
  };
  const Tensor query = heads(0, "q_num_heads");
  Tensor key = heads(1, "kv_num_heads");
  Tensor value = heads(2, "kv_num_heads");
  AttentionOptions options = {.is_causal = n.integer("is_causal", 0) != 0, .enable_gqa = true};
  if (n.attributes.contains("scale")) options.scale = n.real("scale", 1);
  if (options.is_causal && query.size(2) < key.size(2))
    n.may_differ = "difference Causal attention with fewer queries than keys";
  if (n[4].defined()) {
    key = cat({n[4], key}, 2);
    value = cat({n[5], value}, 2);
  }
  const Tensor out = scaled_dot_product_attention(query, key, value, n[3], options);
  return {n[0].dim() == 4 ? out : out.transpose(1, 2).flatten(2), key, value};
}

template <class Options>
Options loss_options(Node& n) {
  const std::map<std::string, Reduction> reductions = {
      {"none", Reduction::none}, {"mean", Reduction::mean}, {"sum", Reduction::sum}};
  Options options = {.weight = n[2], .reduction = reductions.at(n.text("reduction", "mean"))};
  if (n.attributes.contains("ignore_index")) options.ignore_index = n.integer("ignore_index", 0);
  return options;
}

Tensors entropy(Node& n) {
  return {cross_entropy(n[0], n[1], loss_options<CrossEntropyOptions>(n)), log_softmax(n[0], 1)};
}

/// ONNX's inputs are positive, which Spool refuses. The loss is linear in them, so they are
/// negated.
Tensor likelihood(Node& n) {
  const auto options = loss_options<NllOptions>(n);
  return nll_loss(-relu(-n[0]), n[1], options) - nll_loss(-relu(n[0]), n[1], options);
}

/// `order` gives ONNX's place for each of Spool's gates.
template <class Layer>
Tensors recurrent(Node& n, const Integers& order) {
  constexpr bool is_lstm = std::is_same_v<Layer, nn::LSTM>;
  if (n[7].defined()) n.lacks("input P");
  if (n[4].defined()) n.lacks("input sequence_lens");
  if (!is_lstm && n.integer("linear_before_reset", 0) == 0)
    n.may_differ = "attribute GRU linear_before_reset 0";
  const bool batch_first = n.integer("layout", 0) == 1;
  const std::int64_t hidden = n.integer("hidden_size", 0);
  Layer layer(n[0].size(2), hidden, {.bias = n[3].defined(), .batch_first = batch_first});
  layer.to(n.device);
  const auto load = [&](const Parameter& parameter, const Tensor& value) {
    const Tensor gates = value.reshape({std::ssize(order), -1});
    parameter.assign(index_select(gates, 0, tensor(order).to(n.device)).reshape(parameter.shape()));
  };
  const nn::RecurrentWeights& weights = layer.all_weights.front();
  load(weights.weight_ih, n[1]);
  load(weights.weight_hh, n[2]);
  if (n[3].defined()) {
    load(weights.bias_ih, chunk(n[3], 2, 1)[0]);
    load(weights.bias_hh, chunk(n[3], 2, 1)[1]);
  }
  const Tensor output = layer(n[0]).output;
  const std::int64_t along = batch_first ? 1 : 0;
  return {output.unsqueeze(along + 1), output.slice(along, -1)};
}

Tensors dropped(Node& n) {
  n.integer("seed", 0);
  const DropoutOptions options = {.p = n[1].defined() ? n[1].item<double>() : n.real("ratio", 0.5),
                                  .training = n[2].defined() && n[2].item<bool>()};
  if (options.training.stated == true && options.p > 0) throw Excluded(random_numbers);
  return {dropout(n[0], options), dropout(ones_like(n[0]), options) != 0};
}

}  // namespace

Translations layer_ops() {
  // clang-format off
  return {
    OP("Conv", convolution(n)), OP("ConvTranspose", transposed_convolution(n)),
    OP("MaxPool", max_pool(n)), OP("GlobalMaxPool", max_pool2d(n[0], spatial(n[0]))),
    OP("AveragePool", average_pool(n)), OP("GlobalAveragePool", adaptive_avg_pool2d(n[0], 1)),
    OP("Resize", resized(n)), OP("Upsample", resized(n)),
    {"BatchNormalization", batch_normalized}, {"LayerNormalization", over_last_dims}, {"RMSNormalization", over_last_dims},
    OP("GroupNormalization", group_norm(n[0], n.integer("num_groups", 1), n[1], n[2], {n.real("epsilon", 1e-5)})),
    OP("InstanceNormalization", instance_norm(n[0], {}, {}, n[1], n[2], {.eps = n.real("epsilon", 1e-5)})),
    {"Attention", attention}, {"SoftmaxCrossEntropyLoss", entropy}, {"Dropout", dropped},
    OP("NegativeLogLikelihoodLoss", likelihood(n)),
    {"LSTM", [](Node& n) { return recurrent<nn::LSTM>(n, {0, 2, 3, 1}); }},
    {"GRU", [](Node& n) { return recurrent<nn::GRU>(n, {1, 0, 2}); }},
    {"Bernoulli", [](Node&) -> Tensors { throw Excluded(random_numbers); }},
  };
  // clang-format on
}

}  // namespace onnx
