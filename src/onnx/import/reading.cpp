// From a file's graph to a `Program`.

#include <algorithm>
#include <unordered_map>

#include "onnx/import/exporters.hpp"
#include "onnx/import/model_file.hpp"
#include "onnx/import/support.hpp"
#include "onnx/import/wiring.hpp"

namespace spool::detail {
namespace {

class GraphReader {
 public:
  GraphReader(ModelFile& file, OnnxModel& model, std::int64_t opset, GraphReader* outer)
      : file_(file), model_(model), opset_(opset), outer_(outer) {}

  std::shared_ptr<Program> read(pb::GraphProto& graph) {
    for (pb::TensorProto& stored : *graph.mutable_initializer())
      initializers_.push_back(
          {define(stored.name()), stored.name(), stored.doc_string(), file_.take(stored)});
    const ValueId after_initializers = program_->values.size();
    for (const pb::ValueInfoProto& input : graph.input()) {
      const auto known = ids_.find(input.name());
      if (known != ids_.end() && known->second < after_initializers) continue;
      if (outer_ != nullptr) file_.refuse("has a branch that takes inputs");
      program_->inputs.push_back(define(input.name()));
      model_.inputs.push_back(port_of(input));
    }
    for (const pb::NodeProto& node : graph.node()) {
      for (const std::string& name : node.output()) {
        if (!name.empty()) define(name);
      }
    }
    for (pb::NodeProto& node : *graph.mutable_node()) read_node(node);
    if (graph.output_size() == 0) file_.refuse("has a graph with no outputs");
    for (const pb::ValueInfoProto& output : graph.output()) {
      program_->outputs.push_back(find(output.name()));
      if (outer_ == nullptr) model_.outputs.push_back(port_of(output));
    }
    if (outer_ == nullptr) restore_parameters(graph, *program_, initializers_);
    if (const Instruction* const stuck = put_in_order(*program_))
      file_.refuse(fmt::format("has a cycle, which node \"{}\" depends on", stuck->name->text));
    place_initializers(*program_, initializers_, model_.weights);
    fuse(*program_);
    plan_run(*program_);
    return program_;
  }

 private:
  ValueId define(const std::string& name) {
    if (name.empty() || !ids_.emplace(name, program_->values.size()).second)
      file_.refuse(fmt::format("has two values named \"{}\", or one with no name", name));
    program_->values.emplace_back();
    return ids_.at(name);
  }

  /// What a subgraph takes from the graph around it becomes one of its inputs.
  ValueId find(const std::string& name) {
    if (const auto known = ids_.find(name); known != ids_.end()) return known->second;
    if (outer_ == nullptr || name.empty())
      file_.refuse(fmt::format("uses a value \"{}\" that nothing makes", name));
    captured_.push_back(outer_->find(name));
    program_->inputs.push_back(define(name));
    return program_->inputs.back();
  }

  [[nodiscard]] onnx::Port port_of(const pb::ValueInfoProto& info) const {
    const pb::TypeProto::Tensor& type = info.type().tensor_type();
    const std::optional<DType> dtype = dtype_numbered(type.elem_type());
    if (!dtype || type.shape().dim_size() > static_cast<int>(Shape::max_rank))
      file_.refuse(fmt::format("gives \"{}\" no type, or too many dims", info.name()));
    Shape shape;
    std::vector<std::string> names;
    for (const auto& dim : type.shape().dim()) {
      shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : -1);
      names.push_back(dim.dim_param());
    }
    return {info.name(), *dtype, type.has_shape() ? std::optional(shape) : std::nullopt, names};
  }

  OnnxAttribute read_attribute(pb::AttributeProto& stored, std::vector<ValueId>& captured) {
    OnnxAttribute out = {{stored.ints().begin(), stored.ints().end()},
                         {stored.floats().begin(), stored.floats().end()},
                         {stored.strings().begin(), stored.strings().end()}};
    if (stored.type() == pb::AttributeProto::INT || stored.has_i()) out.integers = {stored.i()};
    if (stored.type() == pb::AttributeProto::FLOAT || stored.has_f()) out.reals = {stored.f()};
    if (stored.type() == pb::AttributeProto::STRING || stored.has_s()) out.texts = {stored.s()};
    if (stored.has_t()) out.tensor = file_.take(*stored.mutable_t());
    if (stored.has_g()) {
      GraphReader inner(file_, model_, opset_, this);
      out.graph = inner.read(*stored.mutable_g());
      captured = inner.captured_;
    }
    return out;
  }

  static Tensor value_of_constant(const Instruction& node) {
    if (node.attributes.size() != 1) return {};
    const auto& [name, value] = *node.attributes.begin();
    if (name == "value") return value.tensor;
    Tensor list = name.starts_with("value_int")
                      ? tensor(value.integers)
                      : tensor(value.reals, Shape(value.reals.size()), {DType::float32});
    if (name.ends_with('s')) return list;
    return list.numel() == 1 ? list.reshape({}) : Tensor();
  }

  void read_node(pb::NodeProto& node) {
    Instruction out;
    out.op = node.op_type();
    out.translation = find_operator(out.op);
    out.opset = opset_;
    const std::string& first_output = node.output_size() > 0 ? node.output(0) : node.name();
    out.name = Ref<ModulePath>::make(node.name().empty() ? first_output : node.name());
    const auto require = [&](bool is_sound, const char* part) {
      if (!is_sound)
        file_.refuse(
            fmt::format("has a {} node \"{}\" that lacks {}", out.op, out.name->text, part));
    };
    for (const std::string& name : node.input())
      out.inputs.push_back(name.empty() ? 0 : find(name));
    for (const std::string& name : node.output())
      out.outputs.push_back(name.empty() ? 0 : find(name));
    for (std::size_t i = 0; i < out.translation->least_inputs; ++i)
      require(i < out.inputs.size() && out.inputs[i] != 0, "an input");
    require(!out.outputs.empty(), "an output");

    std::map<std::string, std::vector<ValueId>> captured;
    for (pb::AttributeProto& stored : *node.mutable_attribute())
      out.attributes[stored.name()] = read_attribute(stored, captured[stored.name()]);
    for (const auto& [name, ids] : captured)
      out.inputs.insert(out.inputs.end(), ids.begin(), ids.end());

    if (out.op == "Constant") {
      const Tensor value = value_of_constant(out);
      require(value.defined() && out.outputs[0] != 0, "a value");
      initializers_.push_back({out.outputs[0], first_output, constant_mark, value});
    } else if (!copy_initializer(out, first_output)) {
      program_->instructions.push_back(std::move(out));
    }
  }

  /// PyTorch stores parameters that happen to be equal once, and names the others by `Identity`.
  bool copy_initializer(const Instruction& node, const std::string& name) {
    if (node.op != "Identity" || node.outputs[0] == 0) return false;
    const std::size_t place = node.inputs[0] - 1;
    if (place >= initializers_.size() || initializers_[place].id != node.inputs[0] ||
        !initializers_[place].mark.empty())
      return false;
    initializers_.push_back({node.outputs[0], name, "", initializers_[place].value, place});
    return true;
  }

  ModelFile& file_;
  OnnxModel& model_;
  std::int64_t opset_;
  GraphReader* outer_;
  std::shared_ptr<Program> program_ = std::make_shared<Program>();
  std::unordered_map<std::string, ValueId> ids_;
  std::vector<Initializer> initializers_;
  std::vector<ValueId> captured_;  ///< In the outer graph, for each input of this one.
};

std::int64_t opset_of(const ModelFile& file) {
  for (const pb::OperatorSetIdProto& used : file.model().opset_import()) {
    if (!is_standard(used.domain())) continue;
    if (used.version() >= oldest_opset && used.version() <= newest_opset) return used.version();
    file.refuse(fmt::format("has opset {}, but Spool reads {} to {}", used.version(), oldest_opset,
                            newest_opset),
                "export it with another, or convert it with onnx.version_converter");
  }
  file.refuse("names no opset, so it is damaged or cut short");
}

void require_supported(const ModelFile& file) {
  std::set<std::string> unsupported;
  find_unsupported(file.model().graph(), unsupported);
  if (unsupported.empty()) return;
  std::string names;
  for (const std::string& name : unsupported) names += (names.empty() ? "" : ", ") + name;
  file.refuse("needs what Spool lacks: " + names);
}

}  // namespace

OnnxModel read_model(const std::string& path) {
  ModelFile file(path);
  index_splits(*file.model().mutable_graph());
  require_supported(file);
  OnnxModel model;
  model.program =
      GraphReader(file, model, opset_of(file), nullptr).read(*file.model().mutable_graph());
  for (const pb::StringStringEntryProto& entry : file.model().metadata_props())
    model.metadata[entry.key()] = entry.value();
  return model;
}

}  // namespace spool::detail
