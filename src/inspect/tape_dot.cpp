// Draws a tape in Graphviz's language.

#include <map>

#include "autograd/checks.hpp"
#include "core/fail.hpp"
#include "inspect/entry_text.hpp"

namespace spool {

using namespace detail;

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

std::string node_of(Position at, const Entry& entry) {
  std::string label = fmt::format(R"(%{} {}\n{}  {})", at, escaped(call_text(entry)),
                                  describe(entry.dtype, entry.shape), to_string(entry.device));
  const std::string saved = saved_text(entry);
  if (!saved.empty()) label += "\\n" + escaped(saved);
  const char* color = "white";
  if (!saved.empty()) color = "#fdeccd";
  if (entry.is_source()) color = "#dcebfb";
  return fmt::format(R"(n{} [label="{}", fillcolor="{}", tooltip="{}"];)", at, label, color,
                     entry.where.known() ? escaped(describe(entry.where)) : "no line");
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

std::string Tape::to_dot() const {
  require_readable(*recording_, "to_dot");
  Cluster root;
  std::string edges;
  Position at = 0;
  for (const Entry& entry : recording_->entries) {
    Cluster& cluster = cluster_of(root, module_text(entry));
    if (entry.module_type != nullptr) cluster.type = describe(*entry.module_type);
    cluster.nodes.push_back(node_of(at, entry));
    for (const Position input : entry.inputs) {
      if (input != constant) edges += fmt::format("  n{} -> n{};\n", input, at);
    }
    ++at;
  }
  std::string text = R"(digraph tape {
  newrank=true;
  graph [fontname="sans-serif", fontsize=11, labeljust=l, style=rounded, color="#999999"];
  node [fontname="sans-serif", fontsize=10, shape=box, style="rounded,filled"];
)";
  int clusters = 0;
  write(root, "  ", clusters, text);
  return text + edges + "}\n";
}

}  // namespace spool
