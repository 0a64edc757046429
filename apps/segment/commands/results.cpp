#include "commands/results.hpp"

#include <spool/cpu.hpp>
#include <spool/version.hpp>

#include "model/text.hpp"
#include "report/evaluation.hpp"
#include "training/folder.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

/// The arguments of `segment train`, but for --out, that give the same bits on the same machine.
std::vector<std::string> repeating_flags(const Run& run, const TrainOptions& options) {
  std::vector<std::string> flags = options.data_flags;
  flags.insert(flags.end(), run.start_flags.begin(), run.start_flags.end());
  Json all = json_of(run.plan.settings);
  all["device"] = to_string(run.model.net->device());
  all["threads"] = get_num_threads();
  for (const auto& [flag, value] : all.items())
    flags.insert(flags.end(), {"--" + flag, flag_text(value)});
  return flags;
}

std::string quoted(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_=.,:/+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? R"('\'')" : std::string(1, c);
  return text + "'";
}

std::string repeating_command(const Run& run, const TrainOptions& options, int ranks) {
  std::string command =
      ranks > 1 ? fmt::format("mpirun -n {} segment train", ranks) : "segment train";
  for (const std::string& word : repeating_flags(run, options)) command += " " + quoted(word);
  return command;
}

}  // namespace

void write_plan(const Run& run, const TrainOptions& options, int ranks) {
  const Json plan = {{"format", 1},
                     {"version", SPOOL_VERSION_STRING},
                     {"settings", json_of(run.plan.settings)},
                     {"reasons", run.plan.reasons},
                     {"flags", repeating_flags(run, options)},
                     {"command", repeating_command(run, options, ranks)}};
  write_text(fs::path(options.out) / "plan.json", dumped(plan, 2) + "\n");
}

void write_results(Run& run, const Dataset& data, const TrainOptions& options, int ranks) {
  const fs::path out = options.out;
  const Validation kept = run.best().value_or(Validation{run.done()});
  if (!run.best_weights.empty()) run.model.net->load_state_dict(run.best_weights);
  run.model.is_finished = true;
  const std::vector<const Sample*> held_out = data.side(true);
  release_spare_memory();
  Evaluation evaluation(run.model, data, held_out, {});

  const bool is_synthetic = options.data.images.empty();
  const std::size_t trained = data.samples.size() - held_out.size();
  Json validations = Json::array();
  for (const Validation& v : run.validations)
    validations.push_back({{"step", v.step}, {"mean_iou", v.mean_iou}});
  Json metrics = evaluation.json();
  metrics.update({{"train_seconds", run.train_seconds},
                  {"data_wait_seconds", run.wait_seconds},
                  {"train_images", trained},
                  {"held_out_images", held_out.size()},
                  {"steps", run.done()},
                  {"kept_step", kept.step},
                  {"seed", run.plan.settings.seed},
                  {"synthetic", is_synthetic},
                  {"validations", validations},
                  {"flags", repeating_flags(run, options)}});

  Report& report = evaluation.report;
  report.title =
      is_synthetic ? "Training on synthetic images" : "Training on " + options.data.images;
  report.losses = run.losses;
  report.validations = run.validations;
  report.kept_step = kept.step;
  report.facts = {
      {"Images", fmt::format("{} to train on, and {} held out", trained, held_out.size())},
      {"Training time", fmt::format("{:.0f} s", run.train_seconds)}};
  const Json settings = json_of(run.plan.settings);
  for (const auto& [flag, value] : settings.items()) {
    const auto why = run.plan.reasons.find(flag);
    report.facts.emplace_back(
        "--" + flag,
        flag_text(value) + (why == run.plan.reasons.end() ? "" : " (" + why->second + ")"));
  }
  report.facts.emplace_back("To repeat it", repeating_command(run, options, ranks));

  // Until the model is written, the run can be resumed, and these written again.
  write_text(out / "report.html", report_page(report));
  write_text(out / "loss.svg", loss_chart(run.losses));
  vision::write_png(out / "predictions.png", comparison(evaluation.typical, report.legend));
  write_plan(run, options, ranks);
  write_text(out / "metrics.json", dumped(metrics, 2) + "\n");
  run.model.save(out / model_file);
  fs::remove(out / run_file);

  fmt::print("Trained in {:.1f} s, and kept the model of step {}. On the held-out {}images:\n",
             run.train_seconds, kept.step, is_synthetic ? "synthetic " : "");
  evaluation.print();
  fmt::print("Wrote model.safetensors, report.html, metrics.json and plan.json in {}\n",
             shown(out));
}

}  // namespace spool::segment
