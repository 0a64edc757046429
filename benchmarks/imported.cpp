// Prints the milliseconds that an ONNX model takes. imported.py runs it.
//
//   imported MODEL.onnx INPUTS.safetensors THREADS SECONDS

#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "timing.hpp"

int main(int argc, char** argv) try {
  using namespace spool;
  if (argc != 5) throw std::invalid_argument("it takes a model, its inputs, threads and seconds");
  set_num_threads(std::stoi(argv[3]));
  const onnx::Model model = onnx::load(argv[1]);
  const StateDict stored = io::load(argv[2]);
  Tensors inputs;
  while (inputs.size() < model.inputs().size())
    inputs.push_back(stored.at(fmt::format("input{}", inputs.size())));
  fmt::print("{}\n", benchmark::median_ms(std::stod(argv[4]), [&] { return model(inputs); }));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "imported: %s\n", error.what());
  return 1;
}
