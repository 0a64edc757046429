#pragma once

// Finds the formula that gives a number, in every probe, from the sizes of tensors in the graph.

#include <functional>
#include <map>
#include <optional>

#include "onnx/export/builder.hpp"
#include "onnx/export/probes.hpp"

namespace spool::detail {

class SizeFormulas {
 public:
  explicit SizeFormulas(Builder& builder) : builder_(builder) {}

  /// Lets later formulas use this dim of `x`.
  void offer(const Wire& x, std::int64_t dim, const Series& sizes);
  /// A scalar of `dtype`, or nothing if no formula fits.
  std::optional<Wire> find(const Series& wanted, DType dtype);

 private:
  /// A size, or a product, sum or remainder of some. A formula is linear in one of these.
  struct Feature {
    Series values;
    std::function<Wire()> write;
  };
  using Fit = std::function<std::optional<Wire>(const Feature&)>;

  std::optional<Wire> search(const Fit& fit) const;
  std::optional<Wire> search_products(const Feature& start, std::size_t from, int more,
                                      const Fit& fit) const;

  Builder& builder_;
  std::vector<Feature> sizes_;
  std::map<std::string, Wire> found_;  ///< By the bytes of their series.
};

}  // namespace spool::detail
