#pragma once

// How these tests and the Python programs beside them pass models to one another: NAME.onnx, and
// for each trial NAME.K.safetensors, which holds input0, input1 and so on, and output0 and so on.

#include <spool/onnx.hpp>

#include "support.hpp"

namespace exchange {

using Function = std::function<Tensors(const Tensors&)>;

struct Trial {
  Tensors inputs;
  Tensors outputs;
};

/// The folder that this variable names. The test fails without one.
std::string folder_in(const char* variable);
/// The paths of its models without ".onnx", in order.
std::vector<std::string> models_in(const std::string& folder);
std::vector<Trial> trials_of(const std::string& stem, Device device);

/// Exports `f`, loads the file, and checks that this gives the outputs of each trial, to 1e-4. If
/// SPOOL_ONNX_WRITTEN names a folder, all is left there for runtime.py. It returns the worst error.
double check_export(const std::string& name, const Function& f, const Tensors& examples,
                    const spool::onnx::SaveOptions& options, const std::vector<Trial>& trials);
/// The same for a layer, on these inputs. The first is the example.
double check_export(const std::string& name, const nn::Layer& layer, const Tensors& inputs,
                    const spool::onnx::SaveOptions& options = {});

}  // namespace exchange
