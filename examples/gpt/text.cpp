#include "text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <fstream>
#include <spool/format.hpp>
#include <sstream>
#include <stdexcept>

namespace gpt {
namespace {

constexpr utf8proc_int32_t byte_order_mark = 0xFEFF;

std::string cleaned(std::string_view text, const std::string& name) {
  // UTF-16 of plain letters would otherwise pass for UTF-8.
  if (text.find('\0') != std::string::npos)
    throw std::runtime_error(
        name + " is not UTF-8: it has zero bytes, as UTF-16 does\n  fix  save it as UTF-8");
  std::string clean;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    if (length < 0) {
      throw std::runtime_error(fmt::format(
          "{} is not UTF-8: line {} has the byte 0x{:02X}, as Latin-1 or another encoding may\n  "
          "fix  save it as UTF-8",
          name, std::ranges::count(clean, '\n') + 1, static_cast<std::uint8_t>(text.front())));
    }
    if (code == '\r' && !text.starts_with("\r\n")) clean += '\n';
    if (code != '\r' && code != byte_order_mark) clean += text.substr(0, length);
    text.remove_prefix(length);
  }
  return clean;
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

}  // namespace

std::string read_text(const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path, std::ios::binary).rdbuf()))
    throw std::runtime_error(path + " cannot be read, or is empty");
  return text.str();
}

Numbers characters_for(const std::string& text, const std::string& name, const Numbers& alphabet) {
  const auto is_known = [&](std::int64_t character) {
    return std::ranges::binary_search(alphabet, character);
  };
  if (!alphabet.empty()) {
    Numbers raw = characters_of(text);
    if (std::ranges::all_of(raw, is_known)) return raw;
  }
  return characters_of(cleaned(text, name));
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
