#pragma once

#include <string>

#include "model/model.hpp"

namespace spool::segment {

/// Writes all that `infer` does, from raw values to probabilities, as an ONNX file. A volume is
/// taken to be stored in `layout`, which must be complete.
void export_pipeline(const Model& model, const Layout& layout, const std::string& path);

}  // namespace spool::segment
