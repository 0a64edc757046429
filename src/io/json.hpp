#pragma once

// JSON from a file that may be damaged.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>

#include "io/file.hpp"

namespace spool::detail {

using Json = nlohmann::json;

constexpr std::uint64_t most_json_bytes = 100'000'000;

/// Whether `parse_table` would take text of this size.
bool is_within_limits(std::string_view text);

/// Whether `text` is valid UTF-8.
bool is_utf8(const std::string& text);

/// The object in `text`, or null if it is anything else. Refuses one that is too large, before
/// memory is taken for it, or has a name twice. `part` is what errors call the text.
Json parse_table(const InputFile& file, std::string_view text, const char* part);

}  // namespace spool::detail
