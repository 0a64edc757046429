// segment: trains a U-Net on folders of images and masks, and predicts masks for new images.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <spool/cpu.hpp>
#include <spool/version.hpp>

#include "commands/commands.hpp"
#include "model/names.hpp"
#include "model/text.hpp"
#include "training/team.hpp"

namespace spool::segment {
namespace {

constexpr const char* data_group = "Data";

CLI::Validator between(double least, double most) {
  return {[=](const std::string& text) {
            const double value = std::strtod(text.c_str(), nullptr);
            return value >= least && value <= most
                       ? ""
                       : fmt::format("{} is not from {} to {}", text, least, most);
          },
          ""};
}

CLI::Validator one_of(const std::vector<std::string>& words) { return CLI::IsMember(words); }

CLI::Option* add_path(CLI::App& command, const char* flag, std::string& path, const char* help,
                      const char* kind = "DIR") {
  const CLI::Validator named(
      [](const std::string& text) { return text.empty() ? "must not be empty" : ""; }, "");
  return command.add_option(flag, path, help)->type_name(kind)->check(named);
}

/// What files may not say of themselves.
void add_file_options(CLI::App& command, std::vector<std::string>& channels, Spacing& voxel_size) {
  command
      .add_option("--channel-files", channels,
                  "What the names of an image's files end in, if it has one for each channel, such "
                  "as _t1,_t2")
      ->delimiter(',');
  command
      .add_option("--voxel-size", voxel_size,
                  "X,Y,Z in millimetres, for volumes that do not give their own")
      ->delimiter(',')
      ->expected(3)
      ->check(between(1e-9, 1e9));
}

/// The flags of every command that reads images with their masks.
void add_data_options(CLI::App& command, DataOptions& data, bool splits) {
  command.option_defaults()->group(data_group);
  CLI::Option* images =
      add_path(command, "--images", data.images,
               "Images or volumes, in any subfolders; or a folder that has a dataset.json");
  add_path(command, "--masks", data.masks, "Their masks or LabelMe files, or a COCO file")
      ->needs(images);
  const auto add = [&](const char* flag, auto& value, const char* help) {
    return command.add_option(flag, value, help)->needs(images);
  };
  add("--image-prefix", data.affixes.image_prefix,
      "What an image's name has before the part that its mask's shares");
  add("--image-suffix", data.affixes.image_suffix, "What it has after that part, such as _sat");
  add("--mask-prefix", data.affixes.mask_prefix, "What a mask's name has before that part");
  add("--mask-suffix", data.affixes.mask_suffix, "What it has after that part, such as _mask");
  add_file_options(command, data.affixes.channels, data.voxel_size);
  command.get_option("--channel-files")->needs(images)->excludes("--image-suffix");
  add("--ignore", data.rules.ignore,
      "Mask values or colours that mean unlabelled, such as 255 or 9B9B9B");
  add("--merge", data.rules.merge, "Read some mask values as another, such as 1=255 or 3,4=2");
  add("--threshold", data.rules.threshold,
      "Make two classes: the mask values above this, and the rest");
  command
      .add_flag("--all-values", data.all_values, "Make each mask value a class, however it looks")
      ->needs(images);
  add("--mask-alpha", data.rules.alpha, "Take the object from a mask's alpha channel, or drop that")
      ->check(one_of({"use", "drop"}));
  add("--mask-orientation", data.mask_orientation,
      "Whether masks fit images as they are stored, whatever EXIF or an affine says, or upright")
      ->check(one_of({"stored", "upright"}));
  add("--names", data.names, "Names for the classes: all in order, or some, such as 255=cell");
  if (splits) {
    command
        .add_option_function<std::string>(
            "--bands",
            [&data](const std::string& word) { data.bands = meaning_of<Bands>(word, bands_words); },
            "The channels to use: all but alpha (the default), alpha too, or only grey or RGB")
        ->check(one_of({bands_words.begin(), bands_words.end()}))
        ->needs(images);
    CLI::Option* held_out =
        add_path(command, "--val-images", data.val_images, "Images to score on (default: a fifth)")
            ->needs(images);
    held_out->needs(
        add_path(command, "--val-masks", data.val_masks, "Their masks")->needs(held_out));
    add("--split", data.split,
        "Hold out single images, or whole sub-folders (default: those, if there are 5)")
        ->check(one_of({"image", "folder"}))
        ->excludes(held_out);
    command.add_option("--folds", data.folds, "Hold out one of so many parts (default: 5)")
        ->check(between(2, 1e9))
        ->excludes(held_out);
    command.add_option("--fold", data.fold, "Which one, from 1 (default: the last)")
        ->check(between(1, 1e9))
        ->excludes(held_out);
  }
  command.option_defaults()->group("Options");
}

/// The data's flags as they were given.
std::vector<std::string> data_flags_of(const CLI::App& command) {
  std::vector<std::string> words;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() != data_group) continue;
    for (const std::string& value : option->results()) {
      if (option->get_expected_max() == 0) {
        words.push_back(option->get_name());
      } else if (value.starts_with('-')) {
        words.push_back(option->get_name() + "=" + value);
      } else {
        words.insert(words.end(), {option->get_name(), value});
      }
    }
  }
  return words;
}

void add_machine_options(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "cpu, cuda, cuda:N or sim (default: the best there is)");
  command
      .add_option_function<int>(
          "--threads", [](int count) { set_num_threads(count); },
          "How many the CPU uses (default: one for each core)")
      ->check(between(1, 1024));
}

void add_cache_option(CLI::App& command, DataOptions& data) {
  add_path(command, "--cache", data.cache,
           "Where the decoded images are kept meanwhile (default: beside the results)");
}

void add_plan_options(CLI::App& train, TrainOptions& options) {
  const CLI::Validator axes = one_of({"x", "y", "z", "xy", "xz", "yz", "xyz", "none"});
  const CLI::Validator count = between(1, 1e9);
  const std::map<std::string, CLI::Validator> checks = {
      {"scaling", one_of({scaling_words.begin(), scaling_words.end()})},
      {"spacing", between(1e-9, 1e9)},
      {"position", axes},
      {"stride", one_of({"1", "2", "4"})},
      {"depth", between(1, 8)},
      {"width", between(1, 512)},
      {"patch", between(1, 4096)},
      {"batch", between(1, 4096)},
      {"rare", between(0, 1)},
      {"class-weights", between(0, 1e6)},
      {"flip", axes},
      {"rotate", one_of({"xy", "none"})},
      {"zoom", between(1, 4)},
      {"jitter", between(0, 2)},
      {"steps", count},
      {"warmup", count},
      {"optimizer", one_of({"muon", "adam"})},
      {"lr", between(1e-9, 1)},
      {"validate-every", count},
      {"precision", one_of({"float32", "bfloat16", "float16"})},
      {"seed", between(0, 0x1p64)}};
  for_each_setting(
      [&]<class T>(const std::string& flag, const char* help, std::optional<T>& choice) {
        train
            .add_option_function<T>(
                "--" + flag, [&choice](const T& value) { choice = value; }, help)
            ->check(checks.at(flag))
            ->delimiter(std::is_arithmetic_v<T> ? '\0' : ',')
            ->group("The plan (by default, each is chosen from the data)");
      },
      options.choices);
}

CLI::App& add_train(CLI::App& app, TrainOptions& options) {
  CLI::App& train =
      *app.add_subcommand("train", "Train a model; with no folders, on synthetic images");
  add_path(train, "--out", options.out, "Where the model and its reports go")
      ->capture_default_str();
  add_data_options(train, options.data, true);
  add_plan_options(train, options);
  train.add_option("--minutes", options.minutes, "Fit the whole run to this time")
      ->check(between(0.01, 1e6))
      ->excludes("--steps");
  add_path(train, "--encoder", options.encoder,
           "Start from timm's weights of a ResNet-18, 34 or 50", "FILE");
  add_path(train, "--init", options.init, "Start from a model of segment's, or its folder", "MODEL")
      ->excludes("--encoder");
  train.add_flag("--resume", options.resume,
                 "Go on with the unfinished run in --out, if there is one");
  train.add_flag("--overwrite", options.overwrite,
                 "Replace the finished model in --out, once this run has finished");
  train.add_option("--save-every", options.save_every, "Steps between saves")
      ->check(between(1, 1e9))
      ->capture_default_str();
  add_cache_option(train, options.data);
  add_machine_options(train, options.device);
  return train;
}

void add_model_options(CLI::App& command, ModelOptions& options) {
  add_path(command, "--model", options.model,
           "A model.safetensors from segment train, or its folder", "MODEL")
      ->required();
  command
      .add_option("--tile", options.tile, "The side of the part of an image that is done at once")
      ->check(between(1, 1e9));
  command.add_flag("--flips", options.flips,
                   "Average over the flips that the model was trained with");
  command.add_flag("--overwrite", options.overwrite,
                   "Replace files that this command did not write");
  add_machine_options(command, options.device);
}

CLI::App& add_evaluate(CLI::App& app, EvaluateOptions& options) {
  CLI::App& evaluate = *app.add_subcommand("evaluate", "Score a model on images with their masks");
  add_model_options(evaluate, options);
  add_data_options(evaluate, options.data, false);
  evaluate.get_option("--images")->required();
  add_path(evaluate, "--out", options.out, "A JSON file for the scores", "FILE");
  add_path(evaluate, "--report", options.report, "An HTML file for a report", "FILE");
  add_cache_option(evaluate, options.data);
  return evaluate;
}

void add_predict(CLI::App& app, PredictOptions& options) {
  CLI::App& predict = *app.add_subcommand("predict", "Write a mask for each image");
  add_model_options(predict, options);
  add_path(predict, "--images", options.images, "An image or a volume, or a folder of them", "PATH")
      ->required();
  add_file_options(predict, options.channel_files, options.voxel_size);
  add_path(predict, "--out", options.out, "Where the masks go")->required();
  predict
      .add_option("--format", options.format,
                  "Of the masks (default: a volume's or a TIFF's own, and otherwise png)")
      ->check(one_of({"png", "tiff", "nifti", "nrrd"}));
  predict.add_flag(
      "--probabilities", options.probabilities,
      "Also write each class's probability, as a band of a TIFF or a channel of a volume");
  predict.add_flag("--overlays", options.overlays, "Also write each image, tinted by its classes");
}

CLI::App& add_export(CLI::App& app, ExportOptions& options) {
  CLI::App& command =
      *app.add_subcommand("export", "Write a model, with its preprocessing, as ONNX");
  add_path(command, "--model", options.model,
           "A model.safetensors from segment train, or its folder", "MODEL")
      ->required();
  add_path(command, "--out", options.out, "The ONNX file", "FILE")->required();
  command
      .add_option(
          "--voxel-size", options.layout.spacing,
          "X,Y,Z in millimetres, of the volumes that it will be given (default: as in training)")
      ->delimiter(',')
      ->expected(3)
      ->check(between(1e-9, 1e9));
  command.add_option("--orientation", options.layout.orientation,
                     "Where their x, y and z point, such as LPS (default: as in training)");
  command.add_flag("--overwrite", options.overwrite,
                   "Replace a file that this command did not write");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Trains a U-Net to segment images, and predicts masks with it.", "segment");
  app.require_subcommand(1);
  app.set_version_flag("--version", fmt::format("segment {}\nCPU kernels: {}", SPOOL_VERSION_STRING,
                                                cpu::instruction_set()));

  DataOptions checking;
  CLI::App& checker =
      *app.add_subcommand("check", "Show the pairs, the files left over and the mask values");
  add_data_options(checker, checking, true);
  checker.get_option("--images")->required();
  TrainOptions training;
  const CLI::App& trainer = add_train(app, training);
  EvaluateOptions evaluating;
  const CLI::App& evaluator = add_evaluate(app, evaluating);
  PredictOptions predicting;
  add_predict(app, predicting);
  ExportOptions exporting;
  const CLI::App& exporter = add_export(app, exporting);

  CLI11_PARSE(app, argc, argv);
  training.data_flags = data_flags_of(trainer);
  if (trainer.parsed()) return train(training);
  if (launched_ranks() > 1) refuse("only train can use several ranks");
  if (evaluator.parsed()) return evaluate(evaluating);
  if (exporter.parsed()) return export_model(exporting);
  return checker.parsed() ? check(checking) : predict(predicting);
}

}  // namespace
}  // namespace spool::segment

int main(int argc, char** argv) {
  try {
    return spool::segment::run(argc, argv);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "segment: %s\n", spool::segment::message_of(error).c_str());
    return 1;
  }
}
