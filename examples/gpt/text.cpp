#include "text.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace gpt {

std::string read_text(const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path, std::ios::binary).rdbuf()))
    throw std::runtime_error(path + " cannot be read, or is empty");
  return text.str();
}

Numbers characters_of(const std::string& text) {
  Numbers characters;
  int length = 0;
  for (const std::uint8_t byte : text) {
    const bool continues =
        (byte & 0xC0U) == 0x80U && length > 0 && length < 4 && characters.back() >= 0xC0;
    if (!continues) {
      characters.push_back(0);
      length = 0;
    }
    characters.back() += std::int64_t{byte} << (8 * length++);
  }
  return characters;
}

std::string spelling(std::int64_t character) {
  std::string bytes;
  do {
    bytes += static_cast<char>(character % 256);
    character /= 256;
  } while (character > 0);
  return bytes;
}

Numbers alphabet_of(Numbers characters) {
  std::ranges::sort(characters);
  characters.erase(std::ranges::unique(characters).begin(), characters.end());
  return characters;
}

Numbers tokens_of(const Numbers& characters, const Numbers& alphabet) {
  Numbers tokens;
  for (const std::int64_t character : characters) {
    const auto found = std::ranges::lower_bound(alphabet, character);
    if (found == alphabet.end() || *found != character)
      throw std::runtime_error("\"" + spelling(character) +
                               "\" is not in the text that the model was made for");
    tokens.push_back(found - alphabet.begin());
  }
  return tokens;
}

}  // namespace gpt
