#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spool/detail/outline.hpp"

namespace spool::detail {

template <class T>
void add_attribute(Attributes& to, const char* name, const T& value) {
  if constexpr (std::is_convertible_v<T, std::string>) {
    to.push_back({.name = name, .word = value});
  } else if constexpr (requires { value.has_value(); }) {
    if (value) add_attribute(to, name, *value);
  } else if constexpr (requires { value.begin(); }) {
    to.push_back({name, {value.begin(), value.end()}, true});
  } else {
    to.push_back({name, {value}});
  }
}

inline void add_attributes(Attributes& /*to*/) {}
template <class T, class... Rest>
void add_attributes(Attributes& to, const char* name, const T& value, const Rest&... rest) {
  add_attribute(to, name, value);
  add_attributes(to, rest...);
}

/// From names and values by turns: `named("dim", 1, "keepdim", true)`. An empty optional is left
/// out.
template <class... Pairs>
[[gnu::cold]] Attributes named(const Pairs&... pairs) {
  Attributes all;
  add_attributes(all, pairs...);
  return all;
}

/// "dim=1, keepdim=true".
std::string describe(const Attributes& attributes);

}  // namespace spool::detail
