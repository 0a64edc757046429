#include "core/fail.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

namespace spool::detail {
namespace {

/// With the message, module, line and fix, this makes 10 lines.
constexpr std::size_t most_tensors_shown = 6;

std::string describe_module(const Origin& origin) {
  const std::string type = describe(*origin.module_type);
  const bool is_root = !*origin.module || (*origin.module)->text.empty();
  return is_root ? type : fmt::format("{} ({})", (*origin.module)->text, type);
}

}  // namespace

std::string current_op() {
  const Origin& origin = Call::innermost();
  if (origin.op != nullptr) return origin.op;
  return origin.module_type != nullptr ? describe(*origin.module_type) : "spool";
}

std::string error_text(std::string_view message, const Details& details) {
  std::vector<const Shown*> shown;
  std::size_t label_width = 6;
  std::size_t type_width = 0;
  for (const Shown& row : details.tensors) {
    if (!row.tensor.defined() || shown.size() == most_tensors_shown) continue;
    shown.push_back(&row);
    label_width = std::max(label_width, row.name.size());
    type_width = std::max(type_width, describe(row.tensor.dtype(), row.tensor.shape()).size());
  }

  const Origin& origin = Call::innermost();
  std::string text = fmt::format("{}{}: {}", current_op(), origin.in_backward ? " (backward)" : "",
                                 one_line(message));
  const auto add_line = [&](std::string_view label, std::string_view rest) {
    text += fmt::format("\n  {:{}}  {}", one_line(label), label_width, one_line(rest));
  };
  for (const Shown* row : shown) {
    const Tensor& t = row->tensor;
    add_line(row->name, fmt::format("{:{}}  {}{}{}", describe(t.dtype(), t.shape()), type_width,
                                    t.device(), row->note.empty() ? "" : "   ", row->note));
  }
  if (origin.module_type != nullptr) add_line("in", describe_module(origin));
  if (origin.where.known()) add_line("at", describe(origin.where));
  if (!details.fix.empty()) add_line("fix", details.fix);
  return text;
}

std::string describe(DType dtype, const Shape& shape) {
  return to_string(dtype) + to_string(shape);
}

std::string describe(Location where) {
  if (!where.known()) return "an unknown line";
  const std::string_view path = where.file_name();
  return fmt::format("{}:{}", path.substr(path.find_last_of("/\\") + 1), where.line());
}

std::string describe_bytes(double bytes) {
  constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, units[unit]);
}

std::string describe(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = readable ? readable.get() : type.name();
  // Keep what follows the last "::" that is outside template arguments, without those arguments.
  std::string bare;
  int depth = 0;
  for (const char c : name) {
    if (c == '<') ++depth;
    if (depth == 0) bare += c;
    if (depth == 0 && c == ':') bare.clear();
    if (c == '>') --depth;
  }
  return bare;
}

std::string describe_some(const std::vector<std::string>& names) {
  const std::size_t count = std::min<std::size_t>(names.size(), 3);
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += (i == 0 ? "" : ", ") + names[i];
  return count == names.size() ? text : fmt::format("{} and {} more", text, names.size() - count);
}

std::string one_line(std::string_view text) {
  // A name from a damaged file can be of any length.
  constexpr std::size_t longest = 2000;
  if (text.size() > 2 * longest)
    return one_line(text.substr(0, longest)) + " ... " +
           one_line(text.substr(text.size() - (longest / 2)));
  std::string line;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    line += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return line;
}

std::int64_t resolve_dim(std::int64_t dim, std::int64_t rank, const Tensor& shown) {
  if (dim < -rank || dim >= rank) {
    fail<ShapeError>(rank == 0
                         ? fmt::format("dim {} does not exist in a tensor of rank 0", dim)
                         : fmt::format("dim {} is out of range ({} to {})", dim, -rank, rank - 1),
                     {.tensors = {{"input", shown}}});
  }
  return dim < 0 ? dim + rank : dim;
}

}  // namespace spool::detail
