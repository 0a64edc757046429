#pragma once

// JSON that keeps its order, and takes any text.

#include <nlohmann/json.hpp>
#include <string>

namespace spool::segment {

using Json = nlohmann::ordered_json;

/// Bytes of a name that are not UTF-8 become U+FFFD.
inline std::string dumped(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace spool::segment
