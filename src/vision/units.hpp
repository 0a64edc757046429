#pragma once

// Units of length, as files spell them.

#include <array>
#include <optional>
#include <string_view>

namespace spool::detail {

struct LengthUnit {
  std::string_view name;
  double millimetres;
};

/// The first name of each is the one that is written. Micro has two code points, in Latin-1, UTF-8,
/// XML's references and ImageJ's escapes.
constexpr std::array<LengthUnit, 25> length_units = {
    {{"m", 1000},         {"meter", 1000},     {"cm", 10},           {"centimeter", 10},
     {"mm", 1},           {"millimeter", 1},   {"millimeters", 1},   {"um", 1e-3},
     {"micron", 1e-3},    {"microns", 1e-3},   {"micrometer", 1e-3}, {"\xb5m", 1e-3},
     {"\xc2\xb5m", 1e-3}, {"\xce\xbcm", 1e-3}, {"&#181;m", 1e-3},    {"&#xB5;m", 1e-3},
     {"\\u00B5m", 1e-3},  {"\\u00b5m", 1e-3},  {"nm", 1e-6},         {"nanometer", 1e-6},
     {"\xc3\x85", 1e-7},  {"\\u00C5", 1e-7},   {"angstrom", 1e-7},   {"in", 25.4},
     {"inch", 25.4}}};

inline std::optional<double> unit_named(std::string_view name) {
  for (const LengthUnit& unit : length_units) {
    if (unit.name == name) return unit.millimetres;
  }
  return std::nullopt;
}

/// Empty if it has none.
inline std::string_view name_of_unit(std::optional<double> millimetres) {
  for (const LengthUnit& unit : length_units) {
    if (unit.millimetres == millimetres) return unit.name;
  }
  return {};
}

}  // namespace spool::detail
