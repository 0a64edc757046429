// segment: trains a U-Net on folders of images and masks, and predicts masks for new images.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>

#include "commands.hpp"

namespace {

int run(int argc, char** argv) {
  CLI::App app("Trains a U-Net to segment images, and predicts masks with it.", "segment");
  app.require_subcommand(1);
  const char* device_help = "cpu, cuda, cuda:N or sim (default: the best there is)";
  const CLI::Validator named(
      [](const std::string& text) { return text.empty() ? "must not be empty" : ""; }, "");

  segment::TrainOptions training;
  CLI::App* train =
      app.add_subcommand("train", "Train a model; with no folders, on synthetic images");
  CLI::Option* images = train->add_option("--images", training.images, "A folder of PNG images")
                            ->type_name("DIR")
                            ->check(named);
  train->add_option("--masks", training.masks, "A folder of PNG masks, named as their images are")
      ->type_name("DIR")
      ->check(named)
      ->needs(images);
  images->needs("--masks");
  train->add_option("--out", training.out, "Where the model and its reports go")
      ->type_name("DIR")
      ->check(named)
      ->capture_default_str();
  train->add_option("--steps", training.steps, "How many batches to train on")
      ->check(CLI::Range(1, 1'000'000'000).description(""))
      ->capture_default_str();
  train->add_option("--seed", training.seed, "Fixes the first weights and the crops")
      ->check(CLI::Range(0.0, 0x1p64).description(""))
      ->capture_default_str();
  train->add_option("--device", training.device, device_help);

  segment::PredictOptions predicting;
  CLI::App* predict = app.add_subcommand("predict", "Write a mask for each image");
  predict
      ->add_option("--model", predicting.model,
                   "A model.safetensors from segment train, or its folder")
      ->type_name("FILE")
      ->check(named)
      ->required();
  predict->add_option("--images", predicting.images, "A folder of PNG images")
      ->type_name("DIR")
      ->check(named)
      ->required();
  predict->add_option("--out", predicting.out, "Where the masks go")
      ->type_name("DIR")
      ->check(named)
      ->required();
  predict->add_option("--device", predicting.device, device_help);
  predict->add_flag("--overwrite", predicting.overwrite,
                    "Replace files that are not earlier predictions");

  CLI11_PARSE(app, argc, argv);
  train->parsed() ? segment::train(training) : segment::predict(predicting);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    const auto* refusal = dynamic_cast<const spool::Error*>(&error);
    std::fflush(stdout);
    std::fprintf(stderr, "segment: %s\n",
                 refusal != nullptr ? segment::message_of(*refusal).c_str() : error.what());
    return 1;
  }
}
