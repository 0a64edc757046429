#pragma once

// What PyTorch's exporters do to a model that running it does not show, but training it would.

#include "onnx/import/wiring.hpp"
#include "onnx/schema.hpp"

namespace spool::detail {

/// The sequences that are only split off and indexed, as `split` and `chunk` give, become tensors.
void index_splits(pb::GraphProto& graph);

/// Ties the parameters that an exporter copied, parts those that it merged, and fixes what it
/// folded from no parameter. The instructions are still in the file's order.
void restore_parameters(const pb::GraphProto& graph, Program& program,
                        std::vector<Initializer>& initializers);

/// Whether an exporter made up this name.
bool is_made_up(const std::string& name);

}  // namespace spool::detail
