#include "training/start.hpp"

#include <spool/spool.hpp>

#include "data/hash.hpp"
#include "model/resnet.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

/// The kind that has exactly these keys and shapes, but for its classifier.
std::string kind_of(const StateDict& weights, const std::string& file) {
  const auto is_needed = [](const auto& entry) {
    return !entry.first.starts_with("fc.") && !entry.first.ends_with("num_batches_tracked");
  };
  for (const ResNetKind& kind : resnet_kinds) {
    const bool is_likely = weights.contains("layer1.0.conv3.weight") == kind.has_bottlenecks &&
                           weights.contains("layer1.2.conv1.weight") == (kind.blocks[0] > 2);
    if (!is_likely) continue;
    const StateDict wanted = ResNet(kind.name, 3, 4, 0.1).state_dict();
    const auto is_there = [&](const auto& entry) {
      const auto found = weights.find(entry.first);
      return !is_needed(entry) ||
             (found != weights.end() && found->second.shape() == entry.second.shape());
    };
    if (std::ranges::all_of(wanted, is_there) &&
        std::ranges::count_if(wanted, is_needed) == std::ranges::count_if(weights, is_needed))
      return std::string(kind.name);
  }
  refuse(
      fmt::format("{} does not have the weights of a ResNet-18, 34 or 50 under timm's names",
                  shown(file)),
      "pass the model.safetensors of timm/resnet18.a1_in1k or the like; for a model of segment's "
      "own, pass --init");
}

/// Filters for RGB as filters for `channels`, such that a grey image gives what it did. With more
/// than three, each further band starts as a share of grey.
Tensor for_channels(const Tensor& filters, const Input& input) {
  if (input.channels == 3) return filters;
  const auto count = static_cast<double>(input.channels);
  const Tensor gray = sum(filters, 1).unsqueeze(1) / count;
  if (!input.is_color) return gray.expand({-1, input.channels, -1, -1});
  return cat({filters * (3 / count), gray.expand({-1, input.channels - 3, -1, -1})}, 1);
}

/// `filters` for the picture, and then one for each position: an earlier one, or zeros.
Tensor with_positions(const Tensor& filters, const Input& input, const Input& before) {
  Tensors parts = {filters.slice(1, 0, input.channels)};
  for (const std::int64_t axis : input.positions) {
    const auto known = std::ranges::find(before.positions, axis);
    const std::int64_t at = input.channels + (known - before.positions.begin());
    parts.push_back(known != before.positions.end() ? filters.slice(1, at, at + 1)
                                                    : zeros_like(filters.slice(1, 0, 1)));
  }
  return cat(parts, 1);
}

/// The earlier class that is the same as class `i`: by name where both have one, or else by value.
std::optional<std::int64_t> earlier_class(const Classes& now, std::size_t i,
                                          const Classes& before) {
  for (std::size_t j = 0; j < before.values.size(); ++j) {
    const bool are_named = !now.names.empty() && !before.names.empty();
    if (are_named ? now.name(i) == before.name(j)
                  : now.format.kind == before.format.kind && now.values[i] == before.values[j])
      return j;
  }
  return std::nullopt;
}

}  // namespace

Start::Start(const std::string& encoder_file, const std::string& model_place) {
  if (!encoder_file.empty()) {
    const bool is_folder = std::filesystem::is_directory(encoder_file);
    weights = io::load(is_folder ? encoder_file + "/" + model_file : encoder_file);
    encoder = kind_of(weights, encoder_file);
    weights = add_prefix(weights, "encoder.");
  } else if (!model_place.empty()) {
    const Model model = Model::load(model_place);
    weights = model.net->state_dict();
    encoder = model.architecture.encoder;
    earlier = static_cast<const Description&>(model);
  }
  for (const auto& [key, value] : weights) hash = hash_of(key, hash ^ hash_of(value));
}

void Start::give_to(Model& model, const Fingerprint& print) const {
  StateDict state = model.net->state_dict();
  // Otherwise the first steps would go to pushing rare classes down, from which they are slow to
  // rise.
  std::vector<double> priors;
  priors.reserve(print.classes.size());
  for (const ClassPrint& own : print.classes)
    priors.push_back(0.7 * std::log(std::max(own.share, 1e-3)));
  for (auto& [key, value] : state) value = value.to(Device::cpu());
  state.at("head.bias") = tensor(priors).to(DType::float32);
  for (auto& [key, value] : state) {
    const auto found = weights.find(key);
    if (found == weights.end()) continue;
    if (key == model.net->first_weight()) {
      const Tensor filters = found->second.to(DType::float32);
      value = earlier ? with_positions(filters, model.input, earlier->input)
                      : with_positions(for_channels(filters, model.input), model.input, {});
    } else if (earlier && key.starts_with("head.")) {
      Tensors rows = unbind(value);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (const auto same = earlier_class(model.classes, i, earlier->classes))
          rows[i] = found->second.select(0, *same);
      }
      value = stack(rows);
    } else {
      value = found->second;
    }
  }
  model.net->load_state_dict(state);
}

}  // namespace spool::segment
