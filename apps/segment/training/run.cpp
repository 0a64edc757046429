#include "training/run.hpp"

#include <spool/training_state.hpp>

#include "model/names.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

constexpr const char* metadata_key = "segment_run";
constexpr int format_version = 2;

/// Tensors as a part of a training state.
struct Kept {
  [[nodiscard]] StateDict state_dict() const { return *tensors; }
  void load_state_dict(const StateDict& state) const { *tensors = state; }

  StateDict* tensors;
};

/// Running statistics should be of about as many steps as the rate takes to rise.
double momentum_for(const Settings& settings) {
  return std::clamp(2 / static_cast<double>(settings.warmup), 0.03, 0.3);
}

Model model_on(Device device, const Description& description, const Settings& settings) {
  manual_seed(settings.seed);
  Model model(description, momentum_for(settings));
  model.net->to(device);
  return model;
}

/// Muon has the 3x3 filters, but not those that read the image or that are pretrained.
std::vector<Parameter> parameters_for(bool muon, const Model& model, const Settings& settings) {
  std::vector<Parameter> chosen;
  for (const auto& [key, parameter] : model.net->named_parameters()) {
    const bool is_inner = parameter.dim() > 2 &&
                          std::max(parameter.size(-1), parameter.size(2)) == 3 &&
                          key != model.net->first_weight() && !key.starts_with("encoder.");
    if ((is_inner && settings.optimizer == "muon") == muon) chosen.push_back(parameter);
  }
  return chosen;
}

/// Format 1 had one recipe, so it has no record.
Record record_of_format_1(const StateDict& state) {
  const auto size_of = [&](const char* key, int dim) { return state.at(key).size(dim); };
  std::int64_t depth = 0;
  while (state.contains(fmt::format("model.up.{}.weight", depth))) ++depth;
  const Settings settings = {
      .scaling = "plain",
      .position = "none",
      .stride = 1,
      .depth = depth,
      .width = size_of("model.head.weight", 1),
      .patch = {64, 64},
      .batch = 16,
      .rare = 0,
      .class_weights = std::vector<double>(size_of("model.head.weight", 0), 1),
      .flip = "xy",
      .rotate = "none",
      .zoom = 1,
      .jitter = 0,
      .steps = state.at("steps.value").item<std::int64_t>(),
      .warmup = 20,
      .optimizer = "adam",
      .lr = 2e-3,
      .validate_every = 100,
      .precision = "float32",
      .seed = static_cast<std::uint64_t>(state.at("seed.value").item<std::int64_t>())};
  const auto seconds = state.at("seconds.value").item<double>();
  return {.plan = {settings, {}, "", 2, unlimited_width},
          .bands = Bands::visible,
          .channels = 3,
          .takes_gray = true,
          .splits_in_fifths = true,
          .seconds = seconds,
          .train_seconds = seconds};
}

/// What format 1 knows its data by.
std::int64_t checksum_of_format_1(const Dataset& data) {
  std::uint64_t hash = 0;
  const auto add = [&](std::int64_t number) {
    hash = (hash * 1'000'003) + static_cast<std::uint64_t>(number);
  };
  std::ranges::for_each(data.classes.values, add);
  for (const Sample* sample : data.side(false)) {
    std::int64_t labels = 0;
    for (const Region& region : sample->regions) labels += region.label * region.pixels;
    for (const std::int64_t number : {sample->size[0], sample->size[1], labels}) add(number);
  }
  return static_cast<std::int64_t>(hash);
}

/// Calls `visit` with each field of a record that JSON holds as it is.
template <class R, class Visit>
void for_each_field(R& record, const Visit& visit) {
  visit("reasons", record.plan.reasons);
  visit("encoder", record.plan.encoder);
  visit("merges", record.plan.merges);
  visit("widest", record.plan.widest);
  visit("data_hash", record.data_hash);
  visit("start_hash", record.start_hash);
  visit("start_flags", record.start_flags);
  visit("replaces", record.replaces);
  visit("channels", record.channels);
  visit("takes_gray", record.takes_gray);
  visit("splits_in_fifths", record.splits_in_fifths);
  visit("seconds", record.seconds);
  visit("train_seconds", record.train_seconds);
  visit("wait_seconds", record.wait_seconds);
}

}  // namespace

Record read_record(const fs::path& file) {
  const io::Metadata metadata = io::load_metadata(file);
  try {
    if (!metadata.contains(metadata_key)) return record_of_format_1(io::load(file));
    const Json json = Json::parse(metadata.at(metadata_key));
    if (const int format = json.at("format").get<int>(); format != format_version) {
      refuse(fmt::format("{} has format {}, but this segment reads formats up to {}", shown(file),
                         format, format_version));
    }
    Record record = {{settings_from(json.at("settings")), {}, ""}};
    for_each_field(record, [&](const char* key, auto& field) { json.at(key).get_to(field); });
    if (!record.plan.settings.spacing.empty()) {
      json.at("waits").get_to(record.plan.waits);
      json.at("halvings").get_to(record.plan.halvings);
    }
    record.bands = meaning_of<Bands>(json.at("bands").get<std::string>(), bands_words);
    if (!json.at("minutes").is_null()) record.minutes = json.at("minutes").get<double>();
    return record;
  } catch (const Json::exception& cause) {
    refuse(fmt::format("{} has a damaged description: {}", shown(file), cause.what()));
  } catch (const std::logic_error&) {
    refuse(fmt::format("{} is not a run of segment train", shown(file)));
  }
}

void require_same_data(const fs::path& file, const Record& record, const Dataset& data) {
  if (record.data_hash != 0 ? record.data_hash == data.hash()
                            : io::load(file).at("fingerprint.value").item<std::int64_t>() ==
                                  checksum_of_format_1(data))
    return;
  refuse(fmt::format("{} is a run on other images, masks or classes", shown(file)),
         "pass the folders and flags that it began with");
}

Run::Run(Record record, const Description& description, Device device)
    : Record(std::move(record)),
      model(model_on(device, description, plan.settings)),
      adam(parameters_for(false, model, plan.settings),
           {.lr = plan.settings.lr, .betas = {0.9, 0.99}, .weight_decay = 0.02}),
      scaler({.init_scale = 1024, .enabled = plan.settings.precision == "float16"}) {
  if (plan.settings.optimizer == "muon") muon.emplace(parameters_for(true, model, plan.settings));
}

std::optional<Validation> Run::best() const {
  std::optional<Validation> found;
  for (const Validation& validation : validations) {
    if (!found || validation.mean_iou >= found->mean_iou) found = validation;
  }
  return found;
}

void Run::save(const fs::path& file) {
  Json json = {{"format", format_version},
               {"settings", json_of(plan.settings)},
               {"minutes", minutes ? Json(*minutes) : Json()},
               {"bands", word_for(bands, bands_words)},
               {"validations", Json::array()}};
  for_each_field(*this, [&](const char* key, const auto& field) { json[key] = field; });
  if (!plan.waits.empty()) json.update({{"waits", plan.waits}, {"halvings", plan.halvings}});
  for (const Validation& v : validations) json["validations"].push_back({v.step, v.mean_iou});
  Tensor all_losses = tensor(losses);
  Kept kept = {&best_weights};
  io::TrainingState state({{"model", *model.net},
                           {"optimizer", adam},
                           {"scaler", scaler},
                           {"losses", all_losses},
                           {"best", kept}});
  if (muon) state.add({"muon", *muon});
  state.save(file, {.metadata = {{metadata_key, dumped(json)}}});
}

void Run::load(const fs::path& file) {
  const io::Metadata metadata = io::load_metadata(file);
  const StateDict state = io::load(file);
  if (metadata.contains(metadata_key)) {
    const Json json = Json::parse(metadata.at(metadata_key));
    for (const Json& v : json.at("validations"))
      validations.push_back({v.at(0).get<std::int64_t>(), v.at(1).get<double>()});
    scaler.load_state_dict(strip_prefix(state, "scaler."));
    best_weights = strip_prefix(state, "best.");
  }
  model.net->load_state_dict(strip_prefix(state, "model."));
  adam.load_state_dict(strip_prefix(state, "optimizer."));
  if (muon) muon->load_state_dict(strip_prefix(state, "muon."));
  losses = state.at("losses.value").to_vector<double>();
}

}  // namespace spool::segment
