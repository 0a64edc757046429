#include "onnx/import/support.hpp"

namespace spool::detail {
namespace {

/// The term that starts with `start`, without that; or nothing.
std::optional<std::string_view> rest_of_term(const Operator& op, std::string_view start) {
  for (std::string_view rest = op.terms; !rest.empty();) {
    const std::string_view term = rest.substr(0, rest.find(' '));
    if (start.ends_with('=') ? term.starts_with(start) : term == start)
      return term.substr(start.size());
    rest.remove_prefix(std::min(term.size() + 1, rest.size()));
  }
  return std::nullopt;
}

void check_type(std::int64_t number, std::set<std::string>& found) {
  if (dtype_numbered(number)) return;
  const bool has_name = number < 64 && pb::TensorProto::DataType_IsValid(static_cast<int>(number));
  found.insert(has_name ? "tensors of " + pb::TensorProto::DataType_Name(static_cast<int>(number))
                        : fmt::format("tensors of type {}", number));
}

std::vector<std::string> values_as_text(const pb::AttributeProto& attribute) {
  std::vector<std::string> all(attribute.strings().begin(), attribute.strings().end());
  for (const std::int64_t value : attribute.ints()) all.push_back(std::to_string(value));
  if (attribute.type() == pb::AttributeProto::STRING) all.push_back(attribute.s());
  if (attribute.type() == pb::AttributeProto::INT) all.push_back(std::to_string(attribute.i()));
  return all;
}

void check_attribute(const pb::NodeProto& node, const Operator& op,
                     const pb::AttributeProto& attribute, std::set<std::string>& found) {
  const std::string& name = attribute.name();
  if (attribute.has_t()) check_type(attribute.t().data_type(), found);
  if (name == "to" || name == "dtype") check_type(attribute.i(), found);
  if (has_term(op, name)) return;
  const std::optional<std::string_view> choices = rest_of_term(op, name + "=");
  if (!choices) {
    found.insert(fmt::format("{} ({:.40})", node.op_type(), name));
    return;
  }
  for (const std::string& value : values_as_text(attribute)) {
    if (fmt::format("|{}|", *choices).find("|" + value + "|") == std::string::npos)
      found.insert(fmt::format("{} ({}={:.40})", node.op_type(), name, value));
  }
}

/// What makes PyTorch write it.
std::string with_cause(const std::string& lack) {
  static const std::map<std::string, std::string> causes = {
      {"LSTM (input 4)", "packed sequences"},
      {"GRU (input 4)", "packed sequences"},
      {"RNN (input 4)", "packed sequences"},
      {"MaxPool (output 1)", "return_indices"},
      {"BatchNormalization (output 3)", "training mode before opset 14"}};
  return causes.contains(lack) ? fmt::format("{} for {}", lack, causes.at(lack)) : lack;
}

void check_node(const pb::NodeProto& node, std::set<std::string>& found) {
  for (const pb::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) find_unsupported(attribute.g(), found);
  }
  const std::string& name = node.op_type();
  const Operator* const op = is_standard(node.domain()) ? find_operator(name) : nullptr;
  if (op == nullptr) {
    found.insert(is_standard(node.domain()) ? fmt::format("{:.60}", name)
                                            : fmt::format("{:.60}.{:.60}", node.domain(), name));
    return;
  }
  for (const pb::AttributeProto& attribute : node.attribute())
    check_attribute(node, *op, attribute, found);
  for (int i = 0; i < std::min(node.input_size(), 10); ++i) {
    if (!node.input(i).empty() && has_term(*op, fmt::format("-{}", i)))
      found.insert(with_cause(fmt::format("{} (input {})", name, i)));
  }
  for (std::size_t i = op->most_outputs; i < static_cast<std::size_t>(node.output_size()); ++i) {
    if (!node.output(static_cast<int>(i)).empty())
      found.insert(with_cause(fmt::format("{} (output {})", name, op->most_outputs)));
  }
}

}  // namespace

const Operator* find_operator(const std::string& name) {
  static const Operators all = [] {
    Operators merged;
    for (const auto part : {math_operators, shape_operators, index_operators, window_operators,
                            layer_operators, sequence_operators})
      merged.merge(part());
    return merged;
  }();
  const auto found = all.find(name);
  return found != all.end() ? &found->second : nullptr;
}

bool has_term(const Operator& op, std::string_view term) {
  return rest_of_term(op, term).has_value();
}

void find_unsupported(const pb::GraphProto& graph, std::set<std::string>& found) {
  if (graph.sparse_initializer_size() > 0) found.insert("sparse tensors");
  for (const pb::TensorProto& stored : graph.initializer()) check_type(stored.data_type(), found);
  for (const auto* ports : {&graph.input(), &graph.output()}) {
    for (const pb::ValueInfoProto& port : *ports) {
      if (port.type().has_tensor_type()) {
        check_type(port.type().tensor_type().elem_type(), found);
      } else if (port.type().value_case() != pb::TypeProto::VALUE_NOT_SET) {
        found.insert("values that are not tensors");
      }
    }
  }
  for (const pb::NodeProto& node : graph.node()) check_node(node, found);
}

}  // namespace spool::detail
