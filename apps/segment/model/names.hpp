#pragma once

// The words for choices, in flags and in files. Each list is in the order of its enum.

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <string>

namespace spool::segment {

inline constexpr std::array mask_kind_words = {"gray", "palette", "color"};
inline constexpr std::array bands_words = {"all", "with-alpha", "visible"};
inline constexpr std::array scaling_words = {"image", "set", "plain", "ct"};

template <class Enum>
std::string word_for(Enum choice, std::span<const char* const> words) {
  return words[static_cast<std::size_t>(choice)];
}

template <class Enum>
Enum meaning_of(const std::string& word, std::span<const char* const> words) {
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) throw std::invalid_argument("it has a choice that is unknown");
  return static_cast<Enum>(found - words.begin());
}

}  // namespace spool::segment
