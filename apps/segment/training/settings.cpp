#include "training/settings.hpp"

#include "model/grid.hpp"

namespace spool::segment {

Json json_of(const Settings& settings) {
  Json json;
  for_each_setting([&](const char* flag, const char*, const auto& value) { json[flag] = value; },
                   settings);
  if (settings.spacing.empty()) json.erase("spacing");
  return json;
}

Json json_of(const Choices& choices) {
  Json json = Json::object();
  for_each_setting(
      [&](const char* flag, const char*, const auto& value) {
        if (value) json[flag] = *value;
      },
      choices);
  return json;
}

Settings settings_from(Json json) {
  json.emplace("spacing", Json::array());
  Settings settings{};
  for_each_setting([&](const char* flag, const char*, auto& value) { json.at(flag).get_to(value); },
                   settings);
  return settings;
}

std::string flag_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  std::string text = dumped(value);
  return value.is_array() ? text.substr(1, text.size() - 2) : text;
}

std::vector<std::int64_t> axes_in(const std::string& letters, std::size_t axes) {
  std::vector<std::int64_t> chosen;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (letters.find(axis_name(axis, axes)) != std::string::npos)
      chosen.push_back(static_cast<std::int64_t>(axis));
  }
  return chosen;
}

std::string letters_of(const std::vector<std::int64_t>& chosen, std::size_t axes) {
  std::string letters;
  for (const std::int64_t axis : chosen) letters += axis_name(axis, axes);
  std::ranges::sort(letters);
  return letters.empty() ? "none" : letters;
}

}  // namespace spool::segment
