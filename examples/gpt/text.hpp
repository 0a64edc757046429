#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpt {

using Numbers = std::vector<std::int64_t>;

std::string read_text(const std::string& path);

/// A number for each character of a UTF-8 text: its bytes, the first one lowest. Byte-order marks
/// are dropped, and every line ends in "\n". `name` is what errors call the text.
///
/// Earlier releases trained on a file's bytes as they were. If a model's `alphabet` has all of
/// those, they are kept.
Numbers characters_for(const std::string& text, const std::string& name, const Numbers& alphabet);
std::string spelling(std::int64_t character);

/// The distinct characters, in order.
Numbers alphabet_of(Numbers characters);
/// Each character's place in `alphabet`. Throws for one that is not there.
Numbers tokens_of(const Numbers& characters, const Numbers& alphabet);

}  // namespace gpt
