#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpt {

using Numbers = std::vector<std::int64_t>;

std::string read_text(const std::string& path);

/// A number for each character: its UTF-8 bytes, the first one lowest. Text in another encoding
/// comes back from `spelling` unchanged too.
Numbers characters_of(const std::string& text);
std::string spelling(std::int64_t character);

/// The distinct characters, in order.
Numbers alphabet_of(Numbers characters);
/// Each character's place in `alphabet`. Throws for one that is not there.
Numbers tokens_of(const Numbers& characters, const Numbers& alphabet);

}  // namespace gpt
