#include "data/rules.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <unordered_map>

#include "model/text.hpp"

namespace spool::segment {
namespace {

/// Some of the images propose rules, and only the most proposed are tried on all the files. That
/// keeps the time linear.
constexpr std::size_t most_voters = 64;
constexpr std::size_t most_tried = 12;

bool is_number(std::string_view token) { return token[0] >= '0' && token[0] <= '9'; }

bool means_mask(const std::string& token) {
  static const std::set<std::string> words = {
      "gt",      "gts",   "lbl",     "lab",     "msk",      "ann",    "anno",   "target",
      "targets", "class", "classes", "outline", "outlines", "trimap", "trimaps"};
  constexpr std::array parts = {"mask", "label", "annot", "truth", "manual"};
  return words.contains(token) || token.starts_with("seg") || token.ends_with("seg") ||
         std::ranges::any_of(parts,
                             [&](auto part) { return token.find(part) != std::string::npos; });
}

bool means_image(const std::string& token) {
  static const std::set<std::string> words = {"im",    "raw",    "rgb",   "sat",  "input",   "orig",
                                              "photo", "photos", "frame", "scan", "original"};
  return words.contains(token) || token.starts_with("img") ||
         token.find("image") != std::string::npos;
}

/// What a pattern says of its files. "leftImg8bit" is one word, with the number 8.
struct Words {
  explicit Words(const Pattern& pattern) {
    const std::string text = pattern.prefix + " " + pattern.suffix;
    const std::vector<std::string_view> tokens = tokens_of(text);
    std::string word;
    bool is_role = false;
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      const std::string token = lower(std::string(tokens[i]));
      if (is_number(token)) numbers.insert(token);
      says_mask = says_mask || means_mask(token);
      says_image = says_image || means_image(token);
      is_role = is_role || means_mask(token) || means_image(token);
      word += token;
      if (i + 1 < tokens.size() && tokens[i].end() == tokens[i + 1].begin()) continue;
      all.insert(word);
      if (!is_role) others.insert(word);
      word.clear();
      is_role = false;
    }
  }

  std::set<std::string> all;
  std::set<std::string> others;  ///< Those that mean neither an image nor a mask.
  std::set<std::string> numbers;
  bool says_mask = false;
  bool says_image = false;
};

bool is_nested(const std::set<std::string>& a, const std::set<std::string>& b) {
  return std::ranges::includes(a, b) || std::ranges::includes(b, a);
}

/// Whether the affixes tell an image from its mask, and not one subject from another, as they do in
/// `cat_1` and `dog_1`, or in `test_1` and `train_mask_1`.
bool is_plausible(const Rule& rule, bool is_shared) {
  const Words image(rule.image);
  const Words mask(rule.mask);
  if (rule.image.is_inferred && image.says_mask) return false;
  if (mask.says_mask || !rule.mask.is_inferred)
    return is_nested(image.others, mask.others) && is_nested(image.numbers, mask.numbers);
  return !is_shared && is_nested(image.all, mask.all);
}

/// Whether both patterns take the same token from beside the key, which a shorter rule leaves in.
bool is_redundant(const Rule& rule) {
  const auto last = [](std::string_view prefix) {
    const std::vector<std::string_view> tokens = tokens_of(prefix);
    return tokens.empty() ? prefix : prefix.substr(tokens.back().data() - prefix.data());
  };
  const auto first = [](std::string_view suffix) {
    const std::vector<std::string_view> tokens = tokens_of(suffix);
    return tokens.empty() ? suffix : std::string_view(suffix.begin(), tokens.front().end());
  };
  const auto folder = [](std::string_view prefix) {
    return prefix.substr(0, prefix.rfind('/') + 1);
  };
  const auto agree = [](std::string_view a, std::string_view b) { return !a.empty() && a == b; };
  return agree(last(rule.image.prefix), last(rule.mask.prefix)) ||
         agree(first(rule.image.suffix), first(rule.mask.suffix)) ||
         agree(folder(rule.image.prefix), folder(rule.mask.prefix));
}

std::vector<std::pair<Pattern, std::string>> readings(const Name& name, const Pattern& given) {
  if (given.size() == 0) return patterns_of(name);
  if (const std::optional<std::string> key = given.key_of(name)) return {{given, *key}};
  return {};
}

/// The rules that join some of the images to masks, each with the number of those that it joins.
std::map<Rule, std::size_t> vote(const Sides& sides, const Rule& given) {
  // At random, since even steps through sorted names could meet only one kind of file.
  std::vector<std::size_t> all(sides.images.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::size_t> voters;
  std::ranges::sample(all, std::back_inserter(voters), most_voters, std::mt19937());

  // A key that many files have, such as the "img" of `img_1`, is no key.
  constexpr std::size_t most_sharers = 24;
  using Holders = std::vector<std::pair<Pattern, std::size_t>>;
  std::unordered_map<std::string, std::pair<Holders, Holders>> holders;
  for (const std::size_t i : voters) {
    for (const auto& [pattern, key] : readings(sides.images[i], given.image))
      holders[key].first.emplace_back(pattern, i);
  }
  for (std::size_t i = 0; i < sides.masks.size(); ++i) {
    for (const auto& [pattern, key] : readings(sides.masks[i], given.mask)) {
      const auto found = holders.find(key);
      if (found != holders.end() && found->second.second.size() <= most_sharers)
        found->second.second.emplace_back(pattern, i);
    }
  }
  std::map<Rule, std::size_t> votes;
  for (const auto& [key, both] : holders) {
    if (both.second.size() > most_sharers) continue;
    for (const auto& [image, i] : both.first) {
      for (const auto& [mask, m] : both.second) {
        if (!sides.is_shared || i != m) ++votes[{image, mask}];
      }
    }
  }
  return votes;
}

/// The rules that are worth trying on all the files, the plausible ones first.
std::vector<Rule> propose(const Sides& sides, const Rule& given) {
  std::vector<std::tuple<bool, std::size_t, std::size_t, Rule>> ranked;
  for (const auto& [rule, votes] : vote(sides, given)) {
    if (is_redundant(rule)) continue;
    ranked.emplace_back(!is_plausible(rule, sides.is_shared),
                        most_voters - std::min(votes, most_voters),
                        rule.image.size() + rule.mask.size(), rule);
  }
  std::ranges::sort(ranked);
  std::vector<Rule> rules;
  std::array<std::size_t, 2> taken = {};
  for (const auto& [is_doubtful, missed, size, rule] : ranked) {
    if (taken.at(is_doubtful ? 1 : 0)++ < most_tried) rules.push_back(rule);
  }
  return rules;
}

/// How many pairs of `other` give a file that is in use a partner that is not.
std::size_t count_conflicts(const Choice& other, const std::vector<bool>& used,
                            std::size_t offset) {
  return std::ranges::count_if(other.pairs, [&](const auto& pair) {
    return used[pair.first] != used[offset + pair.second];
  });
}

bool differ_by_channel(const Rule& a, const Rule& b) {
  const auto unnumbered = [](const std::string& suffix) {
    return suffix.substr(0, suffix.find_last_not_of("0123456789") + 1);
  };
  return a.mask == b.mask && a.image.prefix == b.image.prefix &&
         a.image.suffix != unnumbered(a.image.suffix) && a.image.suffix != b.image.suffix &&
         unnumbered(a.image.suffix) == unnumbered(b.image.suffix);
}

std::string quoted(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 || c == '_' || c == '-' || c == '.' || c == '/';
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string inner;
  for (const char c : shown(text)) inner += c == '\'' ? "'\\''" : std::string(1, c);
  return "'" + inner + "'";
}

}  // namespace

std::optional<std::string> Rule::image_key(const Name& name, bool is_shared) const {
  return is_shared && mask_key(name, true) ? std::nullopt : image.key_of(name);
}

std::optional<std::string> Rule::mask_key(const Name& name, bool is_shared) const {
  if (is_shared && image.size() >= mask.size() && image.key_of(name)) return std::nullopt;
  return mask.key_of(name);
}

std::string Rule::flags() const {
  std::string text;
  for (const auto& [flag, value] : {std::pair{"image-prefix", image.prefix},
                                    {"image-suffix", image.suffix},
                                    {"mask-prefix", mask.prefix},
                                    {"mask-suffix", mask.suffix}}) {
    if (!value.empty())
      text += fmt::format("{}--{}={}", text.empty() ? "" : " ", flag, quoted(value));
  }
  return text;
}

Choice::Choice(Rule rule, const Sides& sides) : rule(std::move(rule)) {
  std::unordered_map<std::string, std::size_t> masks;
  for (std::size_t m = 0; m < sides.masks.size(); ++m) {
    if (const auto key = this->rule.mask_key(sides.masks[m], sides.is_shared))
      masks.emplace(*key, m);
  }
  if (masks.empty()) return;
  for (std::size_t i = 0; i < sides.images.size(); ++i) {
    const auto key = this->rule.image_key(sides.images[i], sides.is_shared);
    if (const auto mask = key ? masks.find(*key) : masks.end(); mask != masks.end())
      pairs.emplace_back(i, mask->second);
  }
  const std::size_t fewer = sides.is_shared
                                ? std::min(sides.images.size() - masks.size(), masks.size())
                                : std::min(sides.images.size(), sides.masks.size());
  pairs_most = 2 * pairs.size() > fewer;
}

Proposal infer_rule(const Sides& sides, const Rule& given) {
  const Choice plain(given, sides);
  const bool has_flags = given.image.size() + given.mask.size() > 0;
  if (plain.pairs_most || (has_flags && !plain.pairs.empty())) return {{plain}, true};

  std::vector<Choice> tried;
  for (const Rule& rule : propose(sides, given)) tried.emplace_back(rule, sides);
  const auto is_sure = [&](const Choice& choice) {
    return choice.pairs_most && is_plausible(choice.rule, sides.is_shared);
  };
  std::multimap<std::tuple<bool, std::size_t, bool>, Choice, std::greater<>> ranked;
  for (Choice& choice : tried) {
    const std::tuple rank(is_sure(choice), choice.pairs.size(),
                          !Words(choice.rule.mask).says_image);
    ranked.emplace(rank, std::move(choice));
  }
  std::ranges::transform(ranked, tried.begin(),
                         [](auto& entry) { return std::move(entry.second); });
  if (tried.empty() || tried[0].pairs.size() <= 2 * plain.pairs.size() ||
      (!plain.pairs.empty() && !is_sure(tried[0])))
    return {{plain}, !plain.pairs.empty()};

  const Choice& best = tried[0];
  Proposal proposal = {{best}, is_sure(best)};
  const std::size_t offset = sides.is_shared ? 0 : sides.images.size();
  std::vector<bool> used(offset + sides.masks.size());
  for (const auto& [image, mask] : best.pairs) used[image] = used[offset + mask] = true;
  for (const Choice& other : tried) {
    // Any two series of names make a rule, and in one folder so do any two kinds of file.
    const bool is_variant =
        other.rule.image == best.rule.image || other.rule.mask == best.rule.mask;
    if (!is_plausible(other.rule, sides.is_shared) && (sides.is_shared || !is_variant)) continue;
    const std::size_t conflicts = count_conflicts(other, used, offset);
    const bool is_channel = conflicts > 0 && differ_by_channel(best.rule, other.rule);
    const bool is_new = std::ranges::none_of(
        proposal.choices, [&](const Choice& choice) { return choice.pairs == other.pairs; });
    if (is_new && (is_channel || 2 * conflicts >= best.pairs.size()))
      proposal.choices.push_back(other);
    proposal.has_channel_files = proposal.has_channel_files || is_channel;
  }
  return proposal;
}

}  // namespace spool::segment
