#pragma once

// What Spool can run of ONNX.

#include <set>
#include <string>

#include "onnx/import/node.hpp"
#include "onnx/schema.hpp"

namespace spool::detail {

constexpr std::int64_t oldest_opset = 6;
constexpr std::int64_t newest_opset = 29;

inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// Null if Spool lacks it.
const Operator* find_operator(const std::string& name);
bool has_term(const Operator& op, std::string_view term);

/// Adds all that a graph needs and Spool lacks, such as "Loop" or "Resize (antialias=2)".
void find_unsupported(const pb::GraphProto& graph, std::set<std::string>& found);

}  // namespace spool::detail
