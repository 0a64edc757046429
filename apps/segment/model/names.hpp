#pragma once

// The words for choices, in flags and in files. Each list is in the order of its enum.

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace spool::segment {

using Words = std::array<const char*, 3>;

constexpr Words mask_kind_words = {"gray", "palette", "color"};
constexpr Words bands_words = {"all", "with-alpha", "visible"};
constexpr Words scaling_words = {"image", "set", "plain"};

template <class Enum>
std::string word_for(Enum choice, const Words& words) {
  return words.at(static_cast<std::size_t>(choice));
}

template <class Enum>
Enum meaning_of(const std::string& word, const Words& words) {
  const auto* found = std::ranges::find(words, word);
  if (found == words.end()) throw std::invalid_argument("it has a choice that is unknown");
  return static_cast<Enum>(found - words.begin());
}

}  // namespace spool::segment
