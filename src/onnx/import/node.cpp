#include "onnx/import/node.hpp"

namespace spool::detail {

OnnxNode::OnnxNode(const Program& program, const Instruction& instruction, Tensors inputs)
    : instruction(instruction), program_(program), inputs_(std::move(inputs)) {
  for (const Tensor& input : inputs_) {
    if (input.defined() && input.device() != Device::cpu()) device = input.device();
  }
  inputs_.emplace_back();
}

Tensor& OnnxNode::on_device(std::size_t i) {
  Tensor& input = inputs_[std::min(i, count())];
  if (input.defined() && input.device() != device) input = input.to(device);
  return input;
}

Tensors OnnxNode::all() {
  Tensors tensors;
  for (std::size_t i = 0; i < count(); ++i) tensors.push_back((*this)[i]);
  return tensors;
}

bool OnnxNode::is_number(std::size_t i) const {
  return has(i) && peek(i).dim() == 0 && program_.values[instruction.inputs[i]].is_known;
}

Scalar OnnxNode::number(std::size_t i) const {
  const Tensor& t = peek(i);
  if (t.dtype() == DType::boolean) return t.item<bool>();
  return is_floating_point(t.dtype()) ? Scalar(t.item<double>()) : Scalar(t.item<std::int64_t>());
}

Integers OnnxNode::integers(std::size_t i) const {
  return peek(i).to(DType::int64).to_vector<std::int64_t>();
}

Reals OnnxNode::reals(std::size_t i) const {
  return has(i) ? peek(i).to(DType::float64).to_vector<double>() : Reals();
}

const OnnxAttribute* OnnxNode::attribute(std::string_view name) const {
  const auto found = instruction.attributes.find(name);
  return found != instruction.attributes.end() ? &found->second : nullptr;
}

std::int64_t OnnxNode::integer(std::string_view name, std::int64_t otherwise) const {
  return attribute(name) != nullptr ? attribute(name)->integers.at(0) : otherwise;
}

double OnnxNode::real(std::string_view name, double otherwise) const {
  return attribute(name) != nullptr ? attribute(name)->reals.at(0) : otherwise;
}

std::string OnnxNode::text(std::string_view name, const char* otherwise) const {
  return attribute(name) != nullptr ? attribute(name)->texts.at(0) : otherwise;
}

Integers OnnxNode::list(std::string_view name, std::size_t input, const Integers& otherwise) const {
  if (attribute(name) != nullptr) return attribute(name)->integers;
  return has(input) ? integers(input) : otherwise;
}

std::int64_t OnnxNode::axis(std::int64_t otherwise) const {
  return from_front(integer("axis", otherwise), peek(0).dim());
}

void OnnxNode::require(bool is_sound, std::string_view what) const {
  if (is_sound) return;
  const Call call("onnx::Model", Location::unknown());
  fail<FileError>(fmt::format("the file has a {} node with unsound {}", instruction.op, what));
}

std::int64_t from_front(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) {
    const Call call("onnx::Model", Location::unknown());
    fail<ShapeError>(fmt::format("axis {} is out of range for rank {}", axis, rank));
  }
  return axis < 0 ? axis + rank : axis;
}

Tensor lifted(Tensor t, const Tensor& other) {
  while (t.dim() > 0 && t.dim() < other.dim()) t = t.unsqueeze(0);
  return t;
}

}  // namespace spool::detail
