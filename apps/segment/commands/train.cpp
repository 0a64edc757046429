#include <spool/cpu.hpp>
#include <spool/cuda.hpp>

#include "commands/results.hpp"
#include "data/respacing.hpp"
#include "data/split.hpp"
#include "model/text.hpp"
#include "training/folder.hpp"
#include "training/trainer.hpp"
#include "training/volume_plan.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

void require_same_settings(const Record& record, const TrainOptions& options, const Start& start) {
  const auto refuse_other = [&](const std::string& flag, const std::string& given,
                                const std::string& own) {
    refuse(fmt::format("{} is {}, but the run in {} began with {}", flag, shown(given),
                       shown(options.out), own),
           "leave it out; or, to start again, choose another --out");
  };
  const Json own = json_of(record.plan.settings);
  Json given = json_of(options.choices);
  if (given.contains("patch") && given["patch"].size() == 1)
    given["patch"] = std::vector(record.plan.settings.patch.size(), given["patch"][0]);
  if (given.contains("spacing") && given["spacing"].size() == 1)
    given["spacing"] = std::vector(3, given["spacing"][0]);
  for (const auto& [flag, value] : given.items()) {
    if (!own.contains(flag)) refuse_other("--" + flag, flag_text(value), "images");
    if (flag == "steps" && record.minutes) refuse_other("--steps", flag_text(value), "--minutes");
    if (value != own.at(flag)) refuse_other("--" + flag, flag_text(value), flag_text(own.at(flag)));
  }
  if (options.minutes && options.minutes != record.minutes)
    refuse_other("--minutes", flag_text(*options.minutes),
                 record.minutes ? flag_text(*record.minutes) : "none");
  if (start.hash != 0 && start.hash != record.start_hash)
    refuse_other(options.init.empty() ? "--encoder" : "--init", options.encoder + options.init,
                 "other weights");
  if (options.data.bands.value_or(record.bands) != record.bands)
    refuse_other("--bands", "given", "others");
}

Dataset training_data(const TrainOptions& options, const std::optional<Record>& resumed,
                      const Start& start) {
  DataOptions reading = options.data;
  if (reading.cache.empty()) reading.cache = options.out;
  if (start.earlier && !reading.bands && start.earlier->input.bands == Bands::with_alpha)
    reading.bands = Bands::with_alpha;
  if (resumed) reading.bands = resumed->bands;
  reading.needs_plain_levels =
      (resumed ? resumed->plan.settings.scaling : options.choices.scaling) == "plain";
  if (reading.images.empty())
    fmt::print("No --images or --masks were given, so the images are synthetic.\n");
  Dataset data = reading.images.empty() ? synthetic_dataset(reading) : read_dataset(reading);
  if (resumed && resumed->splits_in_fifths && reading.val_images.empty()) {
    hold_out_fifths(data.samples);
  } else {
    for (const std::string& note : split_samples(data.samples, data.classes, reading))
      fmt::print("{}\n", note);
  }
  for (const bool held_out : {false, true}) {
    const auto is_labelled = [](const Sample* s) {
      return std::ranges::any_of(s->regions, [](const Region& r) { return r.label != unlabelled; });
    };
    if (std::ranges::none_of(data.side(held_out), is_labelled))
      refuse(fmt::format("every pixel of the {} masks is ignored",
                         held_out ? "held-out" : "training"));
  }
  return data;
}

/// What the model will take: what the images have, or for grey ones, the colours of earlier
/// weights.
Input input_for(const Dataset& data, const TrainOptions& options,
                const std::optional<Record>& resumed, const Start& start) {
  DataOptions reading = data.options;
  reading.bands = options.data.bands;
  Input input = common_input(data.samples, reading);
  if (start.earlier && start.earlier->input.layouts.has_value() != input.layouts.has_value())
    refuse(fmt::format("these are {}, but the model of --init is not for those",
                       input.layouts ? "volumes" : "images"),
           "leave --init out");
  if (start.earlier && !options.data.bands && start.earlier->input.bands == Bands::with_alpha)
    input.bands = Bands::with_alpha;
  if (resumed) input.bands = resumed->bands;
  const std::int64_t wanted =
      resumed ? resumed->channels
              : (start.earlier ? start.earlier->input.channels : input.channels);
  if (input.channels == 1 && wanted == 3 && !input.layouts) {
    input.channels = 3;
    input.is_color = input.takes_gray = true;
  }
  if (resumed) input.takes_gray = resumed->takes_gray;
  if (input.channels != wanted && !resumed) {
    refuse(fmt::format("the images have {} channels, but the model of --init takes {}",
                       input.channels, wanted),
           "leave --init out; --encoder takes any number");
  }
  return input;
}

/// What every rank has.
Machine machine_of(Device device, Team& team) {
  if (device.type() != Device::Type::cuda) return {std::pow(get_num_threads() / 2.0, 0.8)};
  return {20, team.least(static_cast<double>(cuda::memory_info(device).free_bytes)),
          team.least(cuda::has_bfloat16(device) ? 1 : 0) > 0};
}

Record new_record(Plan plan, const ChosenSpacing& chosen, const Input& input,
                  const TrainOptions& options, const Start& start) {
  Record record = {std::move(plan), options.minutes, 0, start.hash};
  if (!chosen.spacing.empty()) record.plan.reasons["spacing"] = chosen.reason;
  if (!options.encoder.empty()) record.start_flags = {"--encoder", options.encoder};
  if (!options.init.empty()) record.start_flags = {"--init", options.init};
  record.bands = input.bands;
  record.channels = input.channels;
  record.takes_gray = input.takes_gray;
  return record;
}

}  // namespace

int train(const TrainOptions& options) {
  FitOptions fitting = {options.save_every, {}, {}};
  Team team;
  const Device device = chosen_device(options.device, team.gpu());
  const fs::path out = options.out;
  std::optional<FolderLock> lock;
  team.on_root([&] { lock.emplace(out); });

  std::optional<Record> resumed;
  if (fs::exists(out / run_file) && !options.resume) {
    refuse(fmt::format("{} holds an unfinished run", shown(out)),
           fmt::format("pass --resume; or, to start again, choose another --out or delete {}",
                       shown(out / run_file)));
  }
  if (fs::exists(out / run_file)) resumed = read_record(out / run_file);
  const std::uint64_t finished = finished_model_in(out);
  if (finished != 0 && options.resume && !resumed) {
    fmt::print("The run in {} is finished, so there is nothing to resume.\n", shown(out));
    return 0;
  }
  if (finished != 0 && !options.overwrite && !(resumed && resumed->replaces == finished)) {
    refuse(fmt::format("{} holds a finished model", shown(out)),
           "choose another --out; or pass --overwrite, to replace it once this run has finished");
  }
  if (finished == 0 && !resumed && !options.overwrite) require_no_reports(out);
  const Start start(options.encoder, options.init);
  if (resumed) require_same_settings(*resumed, options, start);

  Dataset data = training_data(options, resumed, start);
  if (resumed) require_same_data(out / run_file, *resumed, data);
  const Input input = input_for(data, options, resumed, start);
  const Machine machine = machine_of(device, team);
  const Fingerprint as_read(data);
  const ChosenSpacing chosen = resumed
                                   ? ChosenSpacing{resumed->plan.settings.spacing, ""}
                                   : choose_spacing(as_read, options.choices, start,
                                                    effort_for(as_read, options.minutes, machine));
  // The network trains on these, but is scored on the volumes as they were read.
  Dataset working = respaced(data, chosen.spacing);
  const Fingerprint print(working);
  Record record = resumed ? *resumed
                          : new_record(make_plan(working, print, input, options.choices, start,
                                                 options.minutes, machine),
                                       chosen, input, options, start);
  record.replaces = finished;
  record.data_hash = data.hash();
  Run run(record, describe(record.plan, working, print, input), device);
  for (Dataset* set : {&data, &working}) set->scale_for(run.model.input);
  if (resumed) run.load(out / run_file);
  if (!resumed) start.give_to(run.model, print);

  const int ranks = team.shard().count;
  fmt::print("Training on {} {} with {} classes, holding out {}, on {}{}.\n", print.samples.size(),
             input.layouts ? "volumes" : "images", data.classes.count(), data.side(true).size(),
             device, ranks > 1 ? fmt::format(" in {} ranks", ranks) : "");
  run.plan.print();
  if (resumed) fmt::print("Resuming after step {}.\n", run.done());
  std::fflush(stdout);

  // What belongs to a finished model stays until this run has one too.
  run.model.is_finished = false;
  team.on_root([&] {
    if (finished == 0) write_plan(run, options, ranks);
  });
  fitting.save = [&] {
    if (finished == 0) run.model.save(out / model_file);
    run.save(out / run_file);
  };
  if (const int signal = fit(run, working, print, team, fitting); signal != 0) {
    fmt::print("Stopped after step {}, and saved. To go on, run the same command with --resume.\n",
               run.done());
    return 128 + signal;
  }
  if (team.shard().index == 0) write_results(run, data, options, ranks);
  return 0;
}

}  // namespace spool::segment
