// segment: trains a U-Net on folders of images and masks, and predicts masks for new images.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <stdexcept>

#include "commands.hpp"

namespace {

CLI::Option* add_folder(CLI::App& command, const char* flag, std::string& folder,
                        const char* help) {
  const CLI::Validator named(
      [](const std::string& text) { return text.empty() ? "must not be empty" : ""; }, "");
  return command.add_option(flag, folder, help)->type_name("DIR")->check(named);
}

void add_data_options(CLI::App& command, segment::DataOptions& data) {
  CLI::Option* images = add_folder(command, "--images", data.images,
                                   "PNG, JPEG, TIFF, BMP or GIF images, in any subfolders");
  images->needs(add_folder(command, "--masks", data.masks, "Their masks, under the same names")
                    ->needs(images));
  CLI::Option* held_out = add_folder(command, "--val-images", data.val_images,
                                     "Images to score on (default: every fifth)")
                              ->needs(images);
  held_out->needs(
      add_folder(command, "--val-masks", data.val_masks, "Their masks")->needs(held_out));
  command
      .add_option("--mask-suffix", data.mask_suffix,
                  "What a mask's name has after its image's, such as _mask")
      ->needs(images);
  command
      .add_option("--ignore", data.ignore,
                  "Mask values or colours that mean unlabelled, such as 255 or 9B9B9B")
      ->needs(images);
  command
      .add_option("--threshold", data.threshold,
                  "Make two classes: the mask values above this, and the rest")
      ->check(CLI::Range(0, 65535).description(""))
      ->needs(images);
  command
      .add_flag("--all-values", data.all_values,
                "Make each mask value a class, even if they look like soft edges")
      ->needs(images);
}

int run(int argc, char** argv) {
  CLI::App app("Trains a U-Net to segment images, and predicts masks with it.", "segment");
  app.require_subcommand(1);
  const char* device_help = "cpu, cuda, cuda:N or sim (default: the best there is)";
  const CLI::Validator positive = CLI::Range(1, 1'000'000'000).description("");

  segment::TrainOptions training;
  CLI::App& check =
      *app.add_subcommand("check", "Show the pairs, the files left over and the mask values");
  add_data_options(check, training);
  check.get_option("--images")->required();

  CLI::App& train =
      *app.add_subcommand("train", "Train a model; with no folders, on synthetic images");
  add_data_options(train, training);
  add_folder(train, "--out", training.out, "Where the model and its reports go")
      ->capture_default_str();
  train.add_option("--steps", training.steps, "How many batches to train on (default: 600)")
      ->check(positive);
  train.add_option("--seed", training.seed, "Fixes the first weights and the crops")
      ->check(CLI::Range(0.0, 0x1p64).description(""))
      ->capture_default_str();
  train.add_option("--save-every", training.save_every, "Steps between saves")
      ->check(positive)
      ->capture_default_str();
  train.add_flag("--resume", training.resume,
                 "Go on with the unfinished run in --out, if there is one");
  train.add_option("--device", training.device, device_help);

  segment::PredictOptions predicting;
  CLI::App& predict = *app.add_subcommand("predict", "Write a mask for each image");
  add_folder(predict, "--model", predicting.model,
             "A model.safetensors from segment train, or its folder")
      ->type_name("FILE")
      ->required();
  add_folder(predict, "--images", predicting.images, "A folder of images")->required();
  add_folder(predict, "--out", predicting.out, "Where the masks go")->required();
  predict
      .add_option("--tile", predicting.tile,
                  "The side of the part of an image that is done at once")
      ->check(positive)
      ->capture_default_str();
  predict.add_option("--device", predicting.device, device_help);
  predict.add_flag("--overwrite", predicting.overwrite,
                   "Replace files that are not earlier predictions");

  CLI11_PARSE(app, argc, argv);
  if (train.parsed()) return segment::train(training);
  if (segment::launched_ranks() > 1) throw std::runtime_error("only train can use several ranks");
  return check.parsed() ? segment::check(training) : segment::predict(predicting);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "segment: %s\n", segment::message_of(error).c_str());
    return 1;
  }
}
