#pragma once

// A tape or a graph as a table, and as a drawing. Each field is one line of text.

#include <cstdint>
#include <string>
#include <vector>

namespace spool::detail {

struct Line {
  std::string call;
  std::string type;
  std::string device;
  std::string where;
  std::string module;
  std::string module_type;
  std::string note;
  std::vector<std::int64_t> inputs;  ///< The numbers of other lines. A negative one is none.
  const char* color = "white";
};

constexpr const char* source_color = "#dcebfb";
constexpr const char* saving_color = "#fdeccd";

/// Each line, numbered, in columns and after a newline.
std::string table_of(const std::vector<Line>& lines);
/// In Graphviz's language, with a box around each module.
std::string drawing_of(const char* name, const std::vector<Line>& lines);

}  // namespace spool::detail
