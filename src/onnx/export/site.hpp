#pragma once

// One node of an outline, across all the probes, as the function that writes it in ONNX sees it.

#include <map>
#include <string_view>

#include "onnx/export/sizes.hpp"

namespace spool::detail {

class Site {
 public:
  /// In place of an input's number: the node's own output.
  static constexpr std::size_t output = SIZE_MAX;

  Site(const Probes& probes, NodeId id, const Wires& wires, Builder& builder,
       SizeFormulas& formulas)
      : node(probes.example().nodes[id]),
        b(builder),
        probes_(probes),
        id_(id),
        wires_(wires),
        formulas_(formulas) {}

  [[nodiscard]] bool has(std::size_t i) const;
  /// An input, to be moved about. bfloat16, which few runtimes can even move, becomes float32.
  [[nodiscard]] Wire operator[](std::size_t i) const;
  /// An input, a tensor or a number, as `dtype`.
  [[nodiscard]] Wire as(std::size_t i, DType dtype) const;
  /// An input, in a dtype that runtimes have arithmetic for.
  [[nodiscard]] Wire wide(std::size_t i) const;
  /// An input that is a number, and the same in all probes.
  [[nodiscard]] std::optional<double> steady_number(std::size_t i) const;

  [[nodiscard]] std::int64_t rank(std::size_t i = output) const;
  [[nodiscard]] Series sizes(std::size_t i, std::int64_t dim) const;
  /// `of` the node in each probe.
  [[nodiscard]] Series series(const std::function<double(const OutlineNode&)>& of) const {
    return probes_.series(id_, of);
  }

  /// The attribute that has no name.
  [[nodiscard]] const std::string& word() const;
  /// Null if it is absent.
  [[nodiscard]] const Attribute* attribute(std::string_view name) const;
  /// The numbers of an attribute, in each probe.
  [[nodiscard]] std::vector<Series> varying(std::string_view name) const;
  /// An attribute that ONNX needs to know beforehand. One that varies is refused.
  [[nodiscard]] Integers integers(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name) const { return integers(name).at(0); }
  [[nodiscard]] double real(std::string_view name) const { return steady(varying(name).at(0)); }
  [[nodiscard]] double steady(const Series& series) const;
  /// An attribute of one number as a value of the graph, so it may vary.
  [[nodiscard]] Wire scalar(std::string_view name, DType dtype) const;

  /// A scalar that has this value in each probe.
  [[nodiscard]] Wire fitted(const Series& series, DType dtype = DType::int64) const;
  /// A vector of int64 that has these.
  [[nodiscard]] Wire fitted(const std::vector<Series>& list) const;
  [[nodiscard]] Wire shape() const;

  [[noreturn]] void refuse(std::string_view problem, std::string fix = {}) const {
    refuse_export(node, problem, std::move(fix));
  }

  const OutlineNode& node;
  Builder& b;

 private:
  [[nodiscard]] NodeId id_of(std::size_t i) const {
    return i == output ? id_ : node.inputs.at(i).node;
  }
  [[nodiscard]] Wire from_scalars(const std::function<Scalar(const OutlineNode&)>& of,
                                  DType dtype) const;
  [[noreturn]] void refuse_number(const Series& series, const char* why) const;

  const Probes& probes_;
  NodeId id_;
  const Wires& wires_;
  SizeFormulas& formulas_;
};

/// 16-bit floats become float32, and booleans and bytes int32.
DType widened_for_onnx(DType dtype);

/// By `OutlineNode::kind`. A result may be of a wider dtype than its node.
using Writers = std::map<std::string_view, std::function<Wires(const Site&)>>;

Writers move_writers();
Writers reduction_writers();
Writers window_writers();
Writers layer_writers();
Wire write_formula(const Site& s);
/// For a constant that the function made afresh for each size, as with `arange`.
Wire write_varying_constant(const Site& s);

}  // namespace spool::detail

/// A row of `Writers`, for a node of one output.
#define SPOOL_ONNX_WRITER(kind, ...) {kind, [](const Site& s) -> Wires { return {__VA_ARGS__}; }}
