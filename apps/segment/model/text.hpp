#pragma once

// Refusals, and the user's own text within them.

#include <filesystem>
#include <spool/format.hpp>
#include <stdexcept>
#include <string>

namespace spool::segment {

/// A path or a name to print, with no character that a terminal would act on.
inline std::string shown(const std::filesystem::path& path) {
  std::string text;
  for (const unsigned char c : path.string())
    text +=
        c < 0x20 || c == 0x7F ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  return text;
}

/// Throws a `std::runtime_error` of the problem, and of what to do about it.
[[noreturn]] inline void refuse(const std::string& problem, const std::string& fix = "") {
  throw std::runtime_error(fix.empty() ? problem : problem + "\n  fix  " + fix);
}

}  // namespace spool::segment
