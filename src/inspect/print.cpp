// Tensors as text.

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/fail.hpp"
#include "spool/format.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool {
namespace {

constexpr std::int64_t most_shown = 1000;
constexpr std::int64_t edge_items = 3;
constexpr std::size_t line_width = 100;

/// One format for all the numbers of a tensor, so that they line up.
std::vector<std::string> real_cells(const std::vector<double>& values, int precision) {
  double largest = 0;
  double smallest = HUGE_VAL;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
    whole = whole && value == std::floor(value);
  }
  std::vector<std::string> cells;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      cells.push_back(std::isnan(value) ? "nan" : fmt::format("{}", value));
    } else if (largest >= 1e8 || smallest < 1e-4) {
      cells.push_back(fmt::format("{:.{}e}", value, precision));
    } else {
      cells.push_back(whole ? fmt::format("{:.0f}.", value)
                            : fmt::format("{:.{}f}", value, precision));
    }
  }
  return cells;
}

std::vector<std::string> cells_of(const Tensor& t, int precision) {
  if (is_floating_point(t.dtype())) return real_cells(t.to_vector<double>(), precision);
  std::vector<std::string> cells;
  for (const std::int64_t value : t.to_vector<std::int64_t>()) {
    cells.push_back(t.dtype() == DType::boolean ? fmt::format("{}", value != 0)
                                                : std::to_string(value));
  }
  return cells;
}

/// Writes cells in nested brackets, with "..." in the dims that are shorter than `whole`.
struct Printer {
  Shape whole;
  Shape shown;
  std::vector<std::string> cells;
  std::size_t width = 0;
  std::size_t next = 0;
  std::string text = {};

  void print(std::size_t dim) {
    if (dim == shown.size()) {
      text += fmt::format("{:>{}}", cells[next++], width);
      return;
    }
    text += '[';
    for (std::int64_t i = 0; i < shown[dim]; ++i) {
      if (i > 0) separate(dim);
      if (i == edge_items && shown[dim] < whole[dim]) {
        text += "...";
        separate(dim);
      }
      print(dim + 1);
    }
    text += ']';
  }

  void separate(std::size_t dim) {
    const std::size_t column = text.size() - (text.rfind('\n') + 1);
    const std::size_t breaks =
        std::max<std::size_t>(shown.size() - dim - 1, column + width + 3 > line_width ? 1 : 0);
    text.append(1, ',').append(breaks, '\n').append(breaks == 0 ? 1 : dim + 1, ' ');
  }
};

}  // namespace

std::string to_string(const Tensor& tensor, const PrintOptions& options) {
  if (!tensor.defined()) return "undefined";
  const detail::Call call("to_string", Location::unknown());
  std::string label =
      fmt::format("{} on {}", detail::describe(tensor.dtype(), tensor.shape()), tensor.device());
  if (tensor.device() == Device::meta()) return label;
  if (tensor.numel() == 0) return "[] " + label;

  Tensor edges = tensor.detach();
  for (std::int64_t dim = 0; tensor.numel() > most_shown && dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 2 * edge_items)
      edges = cat({edges.slice(dim, 0, edge_items), edges.slice(dim, -edge_items)}, dim);
  }
  Printer printer = {tensor.shape(), edges.shape(),
                     cells_of(edges, std::clamp(options.precision, 0, 100))};
  for (const std::string& cell : printer.cells)
    printer.width = std::max(printer.width, cell.size());
  printer.print(0);
  return printer.text + " " + label;
}

std::string to_string(const Parameter& parameter, const PrintOptions& options) {
  if (!parameter.defined()) return "undefined";
  return fmt::format("{} ={}{}", parameter.name(), parameter.dim() > 1 ? '\n' : ' ',
                     to_string(parameter.detach(), options));
}

}  // namespace spool
