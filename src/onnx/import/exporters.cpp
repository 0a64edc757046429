#include "onnx/import/exporters.hpp"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <set>

#include "onnx/import/support.hpp"

namespace spool::detail {
namespace {

/// An entry of a message's `metadata_props`, which have this field number. They are newer than some
/// packaged schemas.
std::string note_on(const google::protobuf::Message& message, int number, std::string_view key) {
  google::protobuf::UnknownFieldSet fields;
  pb::StringStringEntryProto entry;
  if (!fields.ParseFromString(message.SerializeAsString())) return "";
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        entry.ParseFromString(std::string(field.length_delimited())) && entry.key().ends_with(key))
      return entry.value();
  }
  return "";
}

/// The words in single quotes that follow `start`.
std::vector<std::string> quoted_in(const std::string& text, const std::string& start = "") {
  std::vector<std::string> words;
  for (std::size_t at = 0; (at = text.find(start + "'", at)) != std::string::npos;) {
    at += start.size() + 1;
    const std::size_t end = std::min(text.find('\'', at), text.size());
    words.push_back(text.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

/// As the ones and zeros of a fresh layer are.
bool is_uniform(const Tensor& t) { return t.numel() == 0 || (amax(t) == amin(t)).item<bool>(); }

bool is_within(const std::string& key, const std::string& module) {
  return module.empty() || key.starts_with(module + ".");
}

class Restorer {
 public:
  Restorer(const pb::GraphProto& graph, Program& program, std::vector<Initializer>& initializers)
      : graph_(graph), program_(program), all_(initializers) {
    const std::string signature = note_on(graph, 16, ".graph_signature");
    has_notes_ = !signature.empty();
    for (std::string& name : quoted_in(signature, "PARAMETER target="))
      declared_.insert(std::move(name));
  }

  void run() {
    if (has_notes_) {
      follow_notes();
      part_merged();
    }
    tie_copies();
    tie_transposed();
  }

 private:
  [[nodiscard]] static bool is_open(const Initializer& each) {
    return each.mark.empty() && is_floating_point(each.value.dtype());
  }

  /// The newer exporter says what each initialiser was.
  void follow_notes() {
    std::map<std::string, const pb::ValueInfoProto*> infos;
    for (const pb::ValueInfoProto& info : graph_.value_info()) infos[info.name()] = &info;
    for (Initializer& each : all_) {
      const auto note = [&](const char* key) {
        return infos.contains(each.name) ? note_on(*infos.at(each.name), 4, key) : "";
      };
      if (!is_open(each)) continue;
      if (declared_.contains(each.name)) {
        each.is_learned = true;
      } else if (const auto parts = quoted_in(note(".folded_from")); !parts.empty()) {
        each.is_learned =
            std::ranges::any_of(parts, [&](const auto& part) { return declared_.contains(part); });
      } else if (is_made_up(each.name) || !note(".InputSpec.kind").empty()) {
        each.is_learned = false;
      }
    }
  }

  /// It also stores equal values once, so that fresh norms share theirs. Each module gets its own.
  void part_merged() {
    std::map<std::string, std::string> modules;  // By the names of nodes.
    for (const pb::NodeProto& node : graph_.node()) {
      const std::vector<std::string> scopes = quoted_in(note_on(node, 9, ".name_scopes"));
      if (scopes.size() > 1) modules[node.name()] = scopes[scopes.size() - 2];
    }
    std::map<ValueId, std::size_t> shared;
    std::set<std::string> lost = declared_;
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (lost.erase(all_[i].name) > 0 && is_open(all_[i]) && is_uniform(all_[i].value))
        shared[all_[i].id] = i;
    }
    std::map<std::string, ValueId> made;
    for (Instruction& node : program_.instructions) {
      for (ValueId& id : node.inputs) {
        if (!shared.contains(id) || !modules.contains(node.name->text)) continue;
        const std::size_t place = shared.at(id);
        const std::string& own = all_[place].name;
        const std::string& module = modules.at(node.name->text);
        const std::string name = module + "." + own.substr(own.rfind('.') + 1);
        // A norm with no weight or bias is given ones and zeros.
        const bool is_fixed = node.op.ends_with("Normalization") && !is_within(own, module) &&
                              !declared_.contains(name);
        if (!lost.contains(name) && !is_fixed) continue;
        if (!made.contains(name)) {
          made[name] = program_.values.size();
          program_.values.emplace_back();
          all_.push_back({made[name], name, "", all_[place].value, place, !is_fixed});
        }
        id = made[name];
      }
    }
  }

  void compute_from(Initializer& copy, ValueId source, const char* op) {
    program_.instructions.push_back({.op = op,
                                     .translation = find_operator(op),
                                     .attributes = {},
                                     .inputs = {source},
                                     .outputs = {std::exchange(copy.id, 0)},
                                     .is_last_use = {},
                                     .name = Ref<ModulePath>::make(copy.name)});
  }

  /// The older exporter folds a layer's weight anew for each call. Layers that only began as copies
  /// of each other look the same, but have equal biases under two names too.
  void tie_copies() {
    std::map<std::size_t, bool> is_varied;
    const auto is_copy = [&](const Initializer& each) {
      if (!each.original || !is_open(each)) return false;
      if (!is_varied.contains(*each.original)) is_varied[*each.original] = !is_uniform(each.value);
      return is_varied.at(*each.original);
    };
    if (std::ranges::any_of(all_,
                            [&](auto& each) { return !is_made_up(each.name) && is_copy(each); }))
      return;
    const std::vector<Initializer> before = all_;
    for (Initializer& each : all_) {
      if (each.original && is_copy(each)) compute_from(each, before[*each.original].id, "Identity");
    }
  }

  /// Both fold the transpose of an embedding that a model's head is tied to.
  void tie_transposed() {
    const auto is_matrix = [](const Initializer& each) {
      return each.id != 0 && is_open(each) && !each.original && each.value.dim() == 2 &&
             each.value.numel() > 1 && each.is_learned != false;
    };
    const auto key_of = [](const Tensor& t) {
      const auto last = t.select(0, -1).select(0, -1).item<double>();
      return fmt::format("{} {} {}", t.shape(), t.dtype(), last);
    };
    std::map<std::string, const Initializer*> named;
    for (const Initializer& each : all_) {
      if (is_matrix(each) && !is_made_up(each.name)) named[key_of(each.value)] = &each;
    }
    for (Initializer& each : all_) {
      if (!is_matrix(each) || !is_made_up(each.name)) continue;
      const Tensor turned = each.value.transpose(0, 1);
      const auto twin = named.find(key_of(turned));
      if (twin != named.end() && all(twin->second->value == turned).item<bool>() &&
          !is_uniform(turned))
        compute_from(each, twin->second->id, "Transpose");
    }
  }

  const pb::GraphProto& graph_;
  Program& program_;
  std::vector<Initializer>& all_;
  bool has_notes_ = false;
  std::set<std::string> declared_;  ///< The model's parameters, if the file lists them.
};

}  // namespace

bool is_made_up(const std::string& name) {
  return name.starts_with("val_") || name.starts_with("onnx::");
}

void index_splits(pb::GraphProto& graph) {
  std::map<std::string, const pb::NodeProto*> splits;
  for (const pb::NodeProto& node : graph.node()) {
    if (node.op_type() == "SplitToSequence" && is_standard(node.domain()) &&
        node.input_size() > 0 && node.output_size() == 1 && node.attribute_size() <= 2)
      splits[node.output(0)] = &node;
  }
  for (pb::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "SequenceAt" || node.input_size() != 2 || !splits.contains(node.input(0)))
      continue;
    const pb::NodeProto& split = *splits.at(node.input(0));
    node.set_op_type("SplitAt");
    if (split.input_size() > 1) node.add_input(split.input(1));
    for (const pb::AttributeProto& attribute : split.attribute()) {
      node.add_attribute()->set_name(attribute.name().substr(0, 40));
      node.mutable_attribute()->rbegin()->set_i(attribute.i());
    }
  }
  for (pb::NodeProto& node : *graph.mutable_node()) {
    if (node.output_size() != 1 || !splits.contains(node.output(0))) continue;
    node.set_op_type("Identity");
    node.clear_attribute();
    while (node.input_size() > 1) node.mutable_input()->RemoveLast();
  }
}

void restore_parameters(const pb::GraphProto& graph, Program& program,
                        std::vector<Initializer>& initializers) {
  Restorer(graph, program, initializers).run();
}

}  // namespace spool::detail
