// Constants whose values or shape differ among the probes. Each must be what one of the creation
// ops makes, or a short list of numbers that each have a formula.

#include <algorithm>
#include <cmath>

#include "onnx/export/site.hpp"
#include "spool/ops/creation.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

bool always(const Site& s, bool (*holds)(const Tensor&)) {
  return std::ranges::min(s.series([&](const OutlineNode& node) {
           return node.value.numel() == 0 || holds(node.value) ? 1 : 0;
         })) == 1;
}

/// The element at `place` in each probe, if that has `least` elements or more.
Series elements_at(const Site& s, std::int64_t place, std::int64_t least) {
  return s.series([&](const OutlineNode& node) {
    return node.value.numel() >= least ? node.value.flatten().select(0, place).item<double>() : NAN;
  });
}

bool is_uniform(const Tensor& t) { return all(t == t.flatten().select(0, 0)).item<bool>(); }

bool is_progression(const Tensor& t) {
  const Tensor values = t.flatten().to(Device::cpu()).to(DType::float64);
  const auto first = values.select(0, 0).item<double>();
  const auto last = values.select(0, -1).item<double>();
  if (!std::isfinite(first + last)) return false;
  const double rounding =
      is_floating_point(t.dtype()) ? 3e-7 * std::max(std::abs(first), std::abs(last)) : 1e-6;
  return amax(abs(values - linspace(first, last, t.numel(), {DType::float64}))).item<double>() <=
         rounding;
}

bool is_identity(const Tensor& t) {
  return t.dim() == 2 && all(t == eye(t.size(0), t.size(1), {t.dtype(), t.device()})).item<bool>();
}

Wire progression(const Site& s) {
  const Wire count = s.fitted(
      s.series([](const OutlineNode& node) { return static_cast<double>(node.value.numel()); }));
  const Series first = elements_at(s, 0, 1);
  Series step = elements_at(s, 1, 2);
  std::ranges::transform(step, first, step.begin(), std::minus());
  if (!is_floating_point(s.node.dtype))
    return (counting_to(count) * s.fitted(step)) + s.fitted(first);
  const Wire start = s.fitted(first, DType::float64);
  const Wire length = s.fitted(elements_at(s, -1, 2), DType::float64) - start;
  return start + (counting_to(count).to(DType::float64) * length /
                  combined("Max", count - 1, 1).to(DType::float64));
}

}  // namespace

Wire write_varying_constant(const Site& s) {
  const DType dtype = widened_for_onnx(s.node.dtype);
  if (always(s, is_uniform)) {
    const Wire value = s.fitted(elements_at(s, 0, 1), dtype);
    return s.rank() == 0 ? value : s.b.op("Expand", {value, s.shape()});
  }
  if (always(s, is_identity))
    return is_equal(with_dims_at(counting_to(s.fitted(s.sizes(Site::output, 0))), {1}),
                    counting_to(s.fitted(s.sizes(Site::output, 1))));

  const Series counts =
      s.series([](const OutlineNode& node) { return static_cast<double>(node.value.numel()); });
  Wire values;
  if (is_steady(counts) && counts[0] <= 16) {
    Wires each;
    for (std::int64_t i = 0; i < s.node.value.numel(); ++i)
      each.push_back(s.fitted(elements_at(s, i, 1), dtype));
    values = joined(s.b, each);
  } else if (always(s, is_progression)) {
    values = progression(s);
  } else {
    s.refuse("takes a constant that the program filled in differently for each size",
             "make it with ops, from arange, linspace, eye or full; or leave that dim out of "
             "{.dynamic}");
  }
  return s.rank() == 1 ? values : s.b.op("Reshape", {values, s.shape()}, {{"allowzero", 1}});
}

}  // namespace spool::detail
