#include "data/labels.hpp"

#include <set>

#include "data/names.hpp"
#include "data/values.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Table = std::map<std::string, std::int32_t>;

/// Each label's category id. They are all 0 unless every label has one of its own.
std::map<std::string, std::int64_t> ids_of(const std::vector<Sample>& samples) {
  std::map<std::string, std::int64_t> ids;
  std::map<std::int64_t, std::string> owners;
  bool are_usable = true;
  for (const Sample& sample : samples) {
    if (!sample.pair.annotation) continue;
    for (const auto& [label, id] : sample.pair.annotation->labels()) {
      const bool agrees = ids.try_emplace(label, id).first->second == id &&
                          owners.try_emplace(id, label).first->second == label;
      are_usable = are_usable && agrees && id > 0 && id <= INT32_MAX;
    }
  }
  for (auto& [label, id] : ids) id = are_usable ? id : 0;
  return ids;
}

/// The values that the user or the model gives to names.
Table given_values(const DataOptions& options, const Classes* known) {
  Table table = options.rules.labels;
  for (std::size_t i = 0; known != nullptr && i < known->names.size(); ++i) {
    if (!known->names[i].empty() && known->format.kind == vision::MaskFormat::Kind::gray)
      table.emplace(known->names[i], known->values[i]);
  }
  for (const std::string& word : options.names) {
    if (word.find('=') == std::string::npos) continue;
    const auto [value, name] = sides_of(word, "--names 255=cell");
    if (const auto number = ValueList(value, "--names").only({.bits = 16})) table[name] = *number;
  }
  return table;
}

/// `word`, with each label between its commas as a value.
std::string resolved(const std::string& word, const Table& table) {
  if (table.contains(word)) return std::to_string(table.at(word));
  std::string text;
  for (const std::string& part : comma_parts(word)) {
    text += text.empty() ? "" : ",";
    text +=
        table.contains(part) ? std::to_string(table.at(part)) : (part == "background" ? "0" : part);
  }
  return text;
}

/// Labels are typed, so one class often has several.
void refuse_respellings(const Table& table, const MaskRules& rules) {
  std::set<std::string> settled;
  for (const std::string& word : rules.ignore)
    std::ranges::copy(comma_parts(resolved(word, table)), std::inserter(settled, settled.end()));
  for (const std::string& word : rules.merge)
    std::ranges::copy(comma_parts(resolved(word.substr(0, word.find('=')), table)),
                      std::inserter(settled, settled.end()));
  std::map<std::string, std::string> spellings;
  for (const auto& [label, value] : table) {
    if (settled.contains(std::to_string(value))) continue;
    std::string key = lower(label);
    std::erase_if(key, [](char c) { return c == ' ' || c == '_' || c == '-'; });
    if (const auto [other, is_new] = spellings.emplace(key, label); !is_new) {
      refuse(fmt::format(R"(the labels "{}" and "{}" may be one class)", shown(other->second),
                         shown(label)),
             fmt::format(R"(if so, pass --merge "{}={}"; if not, pass --all-values)",
                         shown(other->second), shown(label)));
    }
  }
}

}  // namespace

DataOptions with_label_values(DataOptions options, const std::vector<Sample>& samples,
                              const Classes* known) {
  const auto is_drawn = [](const Sample& sample) { return sample.pair.annotation != nullptr; };
  if (std::ranges::none_of(samples, is_drawn)) return options;
  Table& table = options.rules.labels;
  table = given_values(options, known);
  // Beside masks or a model that has no names, a label can be given a value only by its id.
  const bool may_number =
      options.rules.threshold ||
      (known != nullptr ? !table.empty() : std::ranges::all_of(samples, is_drawn));
  std::set<std::int64_t> taken = {Annotation::background};
  for (const auto& [label, value] : table) taken.insert(value);
  if (known != nullptr && may_number) taken.insert(known->values.begin(), known->values.end());
  for (auto [label, id] : ids_of(samples)) {
    if (table.contains(label)) continue;
    if (taken.contains(id) && !may_number) {
      refuse(fmt::format(R"(nothing says which mask value the label "{}" is)", shown(label)),
             fmt::format(R"(pass --names "VALUE={}" for each label)", shown(label)));
    }
    while (!taken.insert(id).second) ++id;
    table[label] = static_cast<std::int32_t>(id);
  }
  if (known == nullptr && !options.rules.threshold && !options.all_values)
    refuse_respellings(table, options.rules);
  for (std::string& word : options.rules.ignore) word = resolved(word, table);
  for (std::string& word : options.rules.merge) {
    const auto [from, to] = sides_of(word, "--merge kitten=cat");
    word = resolved(from, table) + "=" + resolved(to, table);
  }
  return options;
}

}  // namespace spool::segment
