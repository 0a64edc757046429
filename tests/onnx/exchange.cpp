#include "onnx/exchange.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

namespace exchange {
namespace {

Tensors numbered(const StateDict& all, const std::string& kind) {
  Tensors found;
  while (all.contains(kind + std::to_string(found.size())))
    found.push_back(all.at(kind + std::to_string(found.size())));
  return found;
}

void write_trial(const std::string& path, const Trial& trial) {
  StateDict all;
  for (std::size_t i = 0; i < trial.inputs.size(); ++i)
    all[fmt::format("input{}", i)] = trial.inputs[i];
  for (std::size_t i = 0; i < trial.outputs.size(); ++i)
    all[fmt::format("output{}", i)] = trial.outputs[i];
  io::save(path, all);
}

}  // namespace

std::string folder_in(const char* variable) {
  const char* const folder = std::getenv(variable);
  REQUIRE(folder != nullptr);
  return folder != nullptr ? folder : "";
}

std::vector<std::string> models_in(const std::string& folder) {
  std::vector<std::string> stems;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() == ".onnx")
      stems.push_back(std::filesystem::path(file).replace_extension());
  }
  std::ranges::sort(stems);
  return stems;
}

std::vector<Trial> trials_of(const std::string& stem, Device device) {
  std::vector<Trial> trials;
  const auto next = [&] { return fmt::format("{}.{}.safetensors", stem, trials.size()); };
  while (exists(next())) {
    const StateDict all = io::load(next(), {.device = device});
    trials.push_back({numbered(all, "input"), numbered(all, "output")});
  }
  return trials;
}

double check_export(const std::string& name, const Function& f, const Tensors& examples,
                    const spool::onnx::SaveOptions& options, const std::vector<Trial>& trials) {
  INFO(name);
  const TempDir scratch;
  const char* const kept = std::getenv("SPOOL_ONNX_WRITTEN");
  std::string stem = name;
  std::ranges::replace(stem, '/', '_');
  stem = kept != nullptr ? fmt::format("{}/{}", kept, stem) : scratch / stem;
  spool::onnx::save(stem + ".onnx", f, examples, options);
  REQUIRE(!trials.empty());
  for (std::size_t k = 0; kept != nullptr && k < trials.size(); ++k)
    write_trial(fmt::format("{}.{}.safetensors", stem, k), trials[k]);

  const spool::onnx::Model model =
      spool::onnx::load(stem + ".onnx", {trials[0].outputs[0].device()});
  double worst = 0;
  for (const Trial& trial : trials) {
    const Tensors outputs = model(trial.inputs);
    REQUIRE(outputs.size() == trial.outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      CHECK(outputs[i].dtype() == trial.outputs[i].dtype());
      worst = std::max(worst, error_of(outputs[i], trial.outputs[i]));
    }
  }
  CHECK(worst <= (element_size(trials[0].outputs[0].dtype()) == 2 ? 1e-2 : 1e-4));
  return worst;
}

double check_export(const std::string& name, const nn::Layer& layer, const Tensors& inputs,
                    const spool::onnx::SaveOptions& options) {
  std::vector<Trial> trials;
  for (const Tensor& input : inputs) trials.push_back({{input}, {layer(input)}});
  return check_export(
      name, [&](const Tensors& x) { return Tensors{layer(x[0])}; }, {inputs[0]}, options, trials);
}

}  // namespace exchange
