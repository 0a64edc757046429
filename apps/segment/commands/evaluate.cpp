#include <fstream>

#include "commands/commands.hpp"
#include "model/text.hpp"
#include "report/evaluation.hpp"
#include "training/folder.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

constexpr const char* report_title = "Evaluation of ";

/// A run's metrics, its model or a file of annotations is easily named by mistake.
void require_replaceable(const fs::path& path, const std::string& mark) {
  std::string start(4096, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (fs::exists(path) && start.find(mark) == std::string::npos) {
    refuse(fmt::format("{} exists, and is not from an earlier evaluation", shown(path)),
           "choose another file, or pass --overwrite");
  }
}

fs::path folder_of(const fs::path& file) { return fs::absolute(file).parent_path(); }

}  // namespace

int evaluate(const EvaluateOptions& options) {
  const Device device = chosen_device(options.device);
  const Model model = Model::load(options.model);
  model.net->to(device);
  if (!options.overwrite) require_replaceable(options.out, "\"evaluated\":");
  if (!options.overwrite)
    require_replaceable(options.report, std::string("<title>") + report_title);
  if (!options.out.empty() && options.out == options.report)
    refuse("--out and --report are one file");
  for (const std::string& file : {options.out, options.report}) {
    if (fs::is_directory(file))
      refuse(fmt::format("{} is a folder", shown(file)), "name a file in it");
    if (!file.empty()) make_folder(folder_of(file));
  }

  DataOptions reading = options.data;
  if (reading.cache.empty())
    reading.cache = options.out.empty() ? fs::temp_directory_path() : folder_of(options.out);
  Dataset data = read_dataset(reading, &model);
  data.scale_for(model.input);
  Evaluation evaluation(model, data, data.side(false), {options.tile, options.flips});

  fmt::print("On {} images:\n", data.samples.size());
  evaluation.print();
  Json json = {{"evaluated",
                {{"model", options.model},
                 {"images", reading.images},
                 {"masks", reading.masks},
                 {"flips", options.flips}}}};
  json.update(evaluation.json());
  if (!options.out.empty()) write_text(options.out, dumped(json, 2) + "\n");
  evaluation.report.title = report_title + options.model;
  evaluation.report.facts = {
      {"Model", options.model}, {"Images", reading.images}, {"Masks", reading.masks}};
  if (!options.report.empty()) write_text(options.report, report_page(evaluation.report));
  return 0;
}

}  // namespace spool::segment
