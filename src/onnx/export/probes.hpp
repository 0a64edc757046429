#pragma once

// A C++ function reads a size as a plain number, so no trace can say where that number went. The
// function is instead traced at many sizes, and the traces are compared. They must have the same
// nodes, and each number that differs among them must follow a formula of the sizes.

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "onnx/types.hpp"
#include "spool/detail/outline.hpp"
#include "spool/onnx.hpp"

namespace spool::detail {

/// What one number is in each probe. The first is the example's. NaN stands for "anything".
using Series = std::vector<double>;

bool is_steady(const Series& series);

class Probes {
 public:
  /// Traces the examples, and small sizes near them.
  Probes(const ListToList& f, const Tensors& examples,
         const std::vector<onnx::DynamicDim>& dynamic);

  /// Adds large sizes, which only a function that has passed the small ones can afford.
  void add_large();

  [[nodiscard]] const Outline& example() const { return outlines_.front(); }
  [[nodiscard]] const std::vector<Outline>& outlines() const { return outlines_; }
  [[nodiscard]] Series series(NodeId id, const std::function<double(const OutlineNode&)>& of) const;
  /// A negative `dim` counts from the end.
  [[nodiscard]] Series size(NodeId id, std::int64_t dim) const;
  /// The name of the dynamic dim that has these sizes, or nothing.
  [[nodiscard]] std::string name_of(const Series& sizes) const;
  /// "batch = 3, length = 8".
  [[nodiscard]] std::string describe(std::size_t probe) const;

 private:
  struct Symbol {
    std::string name;
    std::vector<std::pair<std::size_t, std::int64_t>> places;  ///< Inputs and their dims.
    Integers accepted;  ///< The sizes that the function took. The first is the example's.
    std::exception_ptr first_refusal = nullptr;
    std::int64_t largest_affordable = INT64_MAX;
  };

  void declare(const onnx::DynamicDim& dynamic);
  [[nodiscard]] Outline outline_at(const Integers& sizes) const;
  /// Returns what the function threw at these sizes, if anything.
  std::exception_ptr add(const Integers& sizes);
  /// Stops early, past twice the example's size, if the function's own constants grow large.
  void vary(std::size_t symbol, Integers sizes);
  void vary_together();
  /// The least size from `least` on that the function took, or else the largest.
  [[nodiscard]] std::int64_t accepted_from(std::size_t symbol, double least) const;
  /// Makes these large at once, for as long as that is affordable, and returns the last sizes.
  Integers grow_together(const std::vector<std::size_t>& symbols);
  static void require_open(const Symbol& symbol);
  [[nodiscard]] std::string describe(const Integers& sizes) const;

  const ListToList& f_;
  const Tensors& examples_;
  std::vector<Symbol> symbols_;
  std::vector<Outline> outlines_;
  std::vector<Integers> sizes_;  ///< For each outline, those of the symbols.
};

/// Throws a `ValueError` that cites the program's own call which made `node`.
[[noreturn]] void refuse_export(const OutlineNode& node, std::string_view problem, std::string fix);

constexpr const char* fix_for_sizes =
    "use only sums, products, whole quotients and remainders of sizes; or leave that dim out of "
    "{.dynamic}";

}  // namespace spool::detail
