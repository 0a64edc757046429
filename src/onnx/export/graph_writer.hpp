#pragma once

#include "onnx/export/builder.hpp"
#include "onnx/export/probes.hpp"

namespace spool::detail {

/// An input or an output. A size is a number, the name of a dynamic dim, or "" if it is neither.
struct WrittenPort {
  std::string name;
  DType dtype;
  std::vector<std::variant<std::int64_t, std::string>> shape;
};

struct WrittenGraph {
  std::int64_t opset;
  std::vector<WrittenPort> inputs;
  std::vector<WrittenPort> outputs;
  std::vector<WrittenNode> nodes;
  std::vector<WrittenTensor> initializers;
};

/// The one graph that does what the function did in every probe.
WrittenGraph write_graph(const Probes& probes, const onnx::SaveOptions& options);

/// Tensors that would take the file near protobuf's limit go to one beside it.
void write_model(const std::string& path, const WrittenGraph& graph, const io::Metadata& metadata);

}  // namespace spool::detail
