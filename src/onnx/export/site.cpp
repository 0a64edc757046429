#include "onnx/export/site.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace spool::detail {
namespace {

bool same_bits(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
}

}  // namespace

DType widened_for_onnx(DType dtype) {
  if (element_size(dtype) >= 4) return dtype;
  return is_floating_point(dtype) ? DType::float32 : DType::int32;
}

bool Site::has(std::size_t i) const {
  return i < node.inputs.size() && (node.inputs[i].node != no_node || node.inputs[i].number);
}

Wire Site::operator[](std::size_t i) const {
  if (!has(i)) return {};
  const Wire& wire = wires_[id_of(i)];
  return wire.dtype == DType::bfloat16 ? wire.to(DType::float32) : wire;
}

Wire Site::as(std::size_t i, DType dtype) const {
  if (!has(i)) return {};
  if (node.inputs[i].node != no_node) return wires_[id_of(i)].to(dtype);
  return from_scalars([&](const OutlineNode& own) { return own.inputs[i].number.value_or(0); },
                      dtype);
}

Wire Site::wide(std::size_t i) const {
  return has(i) ? as(i, widened_for_onnx(wires_[id_of(i)].dtype)) : Wire();
}

std::optional<double> Site::steady_number(std::size_t i) const {
  if (!node.inputs.at(i).number) return std::nullopt;
  const Series all =
      series([&](const OutlineNode& own) { return own.inputs[i].number.value_or(0).to<double>(); });
  return is_steady(all) ? std::optional(all[0]) : std::nullopt;
}

Wire Site::from_scalars(const std::function<Scalar(const OutlineNode&)>& of, DType dtype) const {
  const Series all = series([&](const OutlineNode& own) { return of(own).to<double>(); });
  if (std::ranges::all_of(all, [&](double value) { return same_bits(value, all[0]); }))
    return b.number(of(node), dtype);
  return fitted(all, dtype);
}

std::int64_t Site::rank(std::size_t i) const {
  return std::ssize(probes_.example().nodes[id_of(i)].shape);
}

Series Site::sizes(std::size_t i, std::int64_t dim) const { return probes_.size(id_of(i), dim); }

const std::string& Site::word() const { return attribute("")->word; }

const Attribute* Site::attribute(std::string_view name) const {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  return found != node.attributes.end() ? &*found : nullptr;
}

std::vector<Series> Site::varying(std::string_view name) const {
  const std::ptrdiff_t place = attribute(name) - node.attributes.data();
  std::vector<Series> all;
  all.reserve(attribute(name)->numbers.size());
  for (std::size_t i = 0; i < attribute(name)->numbers.size(); ++i)
    all.push_back(series(
        [&](const OutlineNode& own) { return own.attributes[place].numbers[i].to<double>(); }));
  return all;
}

void Site::refuse_number(const Series& series, const char* why) const {
  std::size_t other = 0;
  while (other + 1 < series.size() && !(std::abs(series[other] - series[0]) > 0)) ++other;
  refuse(fmt::format("uses a number that is {} for {} and {} for {}, {}", series[0],
                     probes_.describe(0), series[other], probes_.describe(other), why),
         fix_for_sizes);
}

double Site::steady(const Series& series) const {
  if (!is_steady(series)) refuse_number(series, "but ONNX needs it to be fixed");
  return series[0];
}

Integers Site::integers(std::string_view name) const {
  Integers all;
  for (const Series& each : varying(name)) all.push_back(static_cast<std::int64_t>(steady(each)));
  return all;
}

Wire Site::scalar(std::string_view name, DType dtype) const {
  const std::ptrdiff_t place = attribute(name) - node.attributes.data();
  return from_scalars([&](const OutlineNode& own) { return own.attributes[place].numbers[0]; },
                      dtype);
}

Wire Site::fitted(const Series& series, DType dtype) const {
  const std::optional<Wire> found = formulas_.find(series, dtype);
  if (!found) refuse_number(series, "by no formula that Spool can find");
  return *found;
}

Wire Site::fitted(const std::vector<Series>& list) const {
  if (std::ranges::all_of(list, is_steady)) {
    Integers values;
    for (const Series& each : list) values.push_back(static_cast<std::int64_t>(each[0]));
    return b.list(values);
  }
  Wires scalars;
  for (const Series& each : list) scalars.push_back(fitted(each));
  return joined(b, scalars);
}

Wire Site::shape() const {
  std::vector<Series> all;
  all.reserve(rank());
  for (std::int64_t d = 0; d < rank(); ++d) all.push_back(sizes(output, d));
  return fitted(all);
}

}  // namespace spool::detail
