#include <filesystem>
#include <memory>

#include "core/storage.hpp"
#include "io/file.hpp"
#include "onnx/export/graph_writer.hpp"
#include "onnx/schema.hpp"
#include "spool/version.hpp"

namespace spool::detail {
namespace {

std::size_t bytes_in(const Tensor& t) { return t.numel() * element_size(t.dtype()); }

class ModelWriter {
 public:
  ModelWriter(const std::string& path, const WrittenGraph& graph) : path_(path) {
    std::size_t total = 0;
    for (const WrittenTensor& each : graph.initializers) total += bytes_in(each.value);
    for (const WrittenNode& node : graph.nodes) {
      for (const Setting& setting : node.settings) {
        if (const auto* const value = std::get_if<Tensor>(&setting.value))
          total += bytes_in(*value);
      }
    }
    if (total > std::size_t{3} << 29) data_ = std::make_unique<OutputFile>(path + ".data");

    // Each is the first version of the format that has this opset.
    model_.set_ir_version(
        graph.opset >= 23 ? 11 : (graph.opset >= 21 ? 10 : (graph.opset >= 19 ? 9 : 8)));
    model_.add_opset_import()->set_version(graph.opset);
    model_.set_producer_name("spool");
    model_.set_producer_version(SPOOL_VERSION_STRING);
    pb::GraphProto& out = *model_.mutable_graph();
    out.set_name("main");
    for (const WrittenPort& port : graph.inputs) fill(*out.add_input(), port);
    for (const WrittenPort& port : graph.outputs) fill(*out.add_output(), port);
    for (const WrittenNode& node : graph.nodes) fill(*out.add_node(), node);
    for (const WrittenTensor& each : graph.initializers) {
      pb::TensorProto& stored = *out.add_initializer();
      stored.set_name(each.name);
      stored.set_doc_string(each.mark);
      fill(stored, each.value);
    }
  }

  void commit(const io::Metadata& metadata) {
    for (const auto& [key, value] : metadata) fill(*model_.add_metadata_props(), key, value);
    std::string bytes;
    if (model_.ByteSizeLong() > INT32_MAX || !model_.SerializeToString(&bytes))
      fail<FileError>(fmt::format("{} would be over 2 GiB, which no ONNX file can be", path_));
    OutputFile file(path_);
    file.write(bytes.data(), bytes.size());
    if (data_) data_->commit();
    file.commit();
  }

 private:
  static void fill(pb::StringStringEntryProto& entry, const std::string& key,
                   const std::string& value) {
    entry.set_key(key);
    entry.set_value(value);
  }

  static void fill(pb::ValueInfoProto& info, const WrittenPort& port) {
    info.set_name(port.name);
    pb::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(onnx_type_of(port.dtype));
    pb::TensorShapeProto& shape = *type.mutable_shape();
    for (const auto& size : port.shape) {
      pb::TensorShapeProto::Dimension& dim = *shape.add_dim();
      if (const auto* const number = std::get_if<std::int64_t>(&size)) dim.set_dim_value(*number);
      if (const auto* const name = std::get_if<std::string>(&size);
          name != nullptr && !name->empty())
        dim.set_dim_param(*name);
    }
  }

  void fill(pb::TensorProto& stored, const Tensor& value) {
    stored.set_data_type(onnx_type_of(value.dtype()));
    for (const std::int64_t size : value.shape()) stored.add_dims(size);
    const Tensor packed = value.to(Device::cpu()).contiguous();
    const std::size_t bytes = bytes_in(value);
    constexpr std::size_t page = 4096;  // Runtimes map what starts at one.
    if (!data_ || bytes < page) {
      stored.mutable_raw_data()->append(address<char>(packed), bytes);
      return;
    }
    stored.set_data_location(pb::TensorProto::EXTERNAL);
    fill(*stored.add_external_data(), "location",
         std::filesystem::path(path_ + ".data").filename());
    fill(*stored.add_external_data(), "offset", std::to_string(data_bytes_));
    fill(*stored.add_external_data(), "length", std::to_string(bytes));
    const std::string gap((page - (bytes % page)) % page, '\0');
    data_->write(address(packed), bytes);
    data_->write(gap.data(), gap.size());
    data_bytes_ += bytes + gap.size();
  }

  void fill(pb::AttributeProto& stored, const Setting& setting) {
    stored.set_name(setting.name);
    if (const auto* const integer = std::get_if<std::int64_t>(&setting.value)) {
      stored.set_type(pb::AttributeProto::INT);
      stored.set_i(*integer);
    } else if (const auto* const real = std::get_if<double>(&setting.value)) {
      stored.set_type(pb::AttributeProto::FLOAT);
      stored.set_f(static_cast<float>(*real));
    } else if (const auto* const text = std::get_if<std::string>(&setting.value)) {
      stored.set_type(pb::AttributeProto::STRING);
      stored.set_s(*text);
    } else if (const auto* const list = std::get_if<Integers>(&setting.value)) {
      stored.set_type(pb::AttributeProto::INTS);
      stored.mutable_ints()->Add(list->begin(), list->end());
    } else {
      stored.set_type(pb::AttributeProto::TENSOR);
      fill(*stored.mutable_t(), std::get<Tensor>(setting.value));
    }
  }

  void fill(pb::NodeProto& stored, const WrittenNode& node) {
    stored.set_op_type(node.op);
    stored.set_name(node.name);
    for (const std::string& name : node.inputs) stored.add_input(name);
    for (const std::string& name : node.outputs) stored.add_output(name);
    for (const Setting& setting : node.settings) fill(*stored.add_attribute(), setting);
  }

  const std::string& path_;
  pb::ModelProto model_;
  std::unique_ptr<OutputFile> data_;
  std::size_t data_bytes_ = 0;
};

}  // namespace

void write_model(const std::string& path, const WrittenGraph& graph, const io::Metadata& metadata) {
  ModelWriter(path, graph).commit(metadata);
}

}  // namespace spool::detail
