#include "inspect/listing.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "spool/format.hpp"

namespace spool::detail {
namespace {

/// `text` for use between quotes. Graphviz also reads HTML's entities there.
std::string escaped(std::string_view text) {
  constexpr std::size_t longest = 160;
  std::string out;
  for (const char c : text) {
    const bool starts_character = (static_cast<unsigned char>(c) & 0xc0) != 0x80;
    if (out.size() > longest && starts_character) return out + " ...";
    if (c == '"' || c == '\\') out += '\\';
    out += c == '&' ? std::string("&amp;") : std::string(1, c);
  }
  return out;
}

std::string box_of(std::size_t at, const Line& line) {
  std::string label =
      fmt::format(R"(%{} {}\n{}  {})", at, escaped(line.call), line.type, line.device);
  if (!line.note.empty()) label += "\\n" + escaped(line.note);
  return fmt::format(R"(n{} [label="{}", fillcolor="{}", tooltip="{}"];)", at, label, line.color,
                     line.where.empty() ? "no line" : escaped(line.where));
}

/// A module, with the entries that it made itself.
struct Cluster {
  std::string type;
  std::vector<std::string> nodes;
  std::map<std::string, Cluster> children;
};

Cluster& cluster_of(Cluster& root, std::string_view path) {
  Cluster* cluster = &root;
  for (std::size_t begin = 0; begin < path.size();) {
    const std::size_t end = std::min(path.find('.', begin), path.size());
    cluster = &cluster->children[std::string(path.substr(begin, end - begin))];
    begin = end + 1;
  }
  return *cluster;
}

void write(const Cluster& cluster, const std::string& indent, int& count, std::string& text) {
  for (const std::string& node : cluster.nodes) text += indent + node + '\n';
  for (const auto& [name, child] : cluster.children) {
    const std::string label = child.type.empty() ? name : fmt::format("{} ({})", name, child.type);
    text += fmt::format("{0}subgraph cluster_{1} {{\n{0}  label=\"{2}\";\n", indent, count++,
                        escaped(label));
    write(child, indent + "  ", count, text);
    text += indent + "}\n";
  }
}

}  // namespace

std::string table_of(const std::vector<Line>& lines) {
  constexpr std::size_t columns = 7;
  std::vector<std::array<std::string, columns>> rows;
  std::array<std::size_t, columns> widths{};
  for (const Line& line : lines) {
    rows.push_back({fmt::format("%{}", rows.size()), line.call, line.type, line.device, line.where,
                    line.module.empty() ? "" : "in " + line.module, line.note});
    for (std::size_t c = 0; c < columns; ++c)
      widths[c] = std::max(widths[c], rows.back()[c].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += '\n';
    for (std::size_t c = 0; c < columns; ++c) {
      if (widths[c] > 0) text += fmt::format("  {:{}}", row[c], widths[c]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

std::string drawing_of(const char* name, const std::vector<Line>& lines) {
  Cluster root;
  std::string edges;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    const Line& line = lines[at];
    Cluster& cluster = cluster_of(root, line.module);
    if (!line.module_type.empty()) cluster.type = line.module_type;
    cluster.nodes.push_back(box_of(at, line));
    for (const std::int64_t input : line.inputs) {
      if (input >= 0) edges += fmt::format("  n{} -> n{};\n", input, at);
    }
  }
  std::string text = fmt::format("digraph {}", name) + R"( {
  newrank=true;
  graph [fontname="sans-serif", fontsize=11, labeljust=l, style=rounded, color="#999999"];
  node [fontname="sans-serif", fontsize=10, shape=box, style="rounded,filled"];
)";
  int clusters = 0;
  write(root, "  ", clusters, text);
  return text + edges + "}\n";
}

}  // namespace spool::detail
