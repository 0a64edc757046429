#include "data/census.hpp"

#include <map>
#include <set>

#include "data/false_classes.hpp"
#include "data/values.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Kind = vision::MaskFormat::Kind;

/// The pixels that a file has no value for.
bool is_gap(const Region& region) { return region.is_ignored && region.is_no_data; }

/// Whether every number means the same in both. A palette may be cut short.
bool agree(const vision::MaskFormat& a, const vision::MaskFormat& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a.palette, b.palette);
  return a.kind == b.kind && (a.bits == b.bits || std::min(a.bits, b.bits) >= 8) &&
         (in_a == a.palette.end() || in_b == b.palette.end());
}

/// Where files disagree about what a number means, as optimised PNGs and differing palettes do, the
/// colour is the class. Colours that are all grey become levels.
vision::MaskFormat reconcile(const std::vector<Sample*>& samples) {
  const auto reach = [](const Sample* s) {
    return std::pair(s->format.palette.size(), s->format.bits);
  };
  vision::MaskFormat widest = std::ranges::max(samples, {}, reach)->format;
  if (widest.kind != Kind::color &&
      std::ranges::all_of(samples, [&](const Sample* s) { return agree(s->format, widest); }))
    return widest;
  bool is_gray = true;
  for (Sample* sample : samples) {
    if (sample->format.bits > 8) {
      refuse(fmt::format("{} is {}-bit, but other masks have fewer bits, a palette or colours",
                         shown(sample->pair.mask), sample->format.bits),
             "save all masks in one way, or pass --threshold 0 for two classes");
    }
    for (Region& region : sample->regions) {
      region.value = color_of(region.value, sample->format);
      is_gray = is_gray && (region.is_ignored || region.value % gray_step == 0);
    }
  }
  for (Sample* sample : samples) {
    for (Region& region : sample->regions) region.value /= is_gray ? gray_step : 1;
  }
  return {is_gray ? Kind::gray : Kind::color};
}

/// Returns the words that changed nothing.
std::vector<std::string> merge(std::vector<Sample>& samples, const std::vector<std::string>& words,
                               const vision::MaskFormat& format) {
  std::vector<std::string> unused;
  std::set<const Region*> merged;
  for (const std::string& word : words) {
    const auto [from, to] = sides_of(word, "--merge 1=255");
    const ValueList sources(from, "--merge");
    const std::optional<std::int64_t> target = ValueList(to, "--merge").only(format);
    if (!target)
      refuse(fmt::format("--merge {} must end in one value that the masks can hold", shown(word)));
    const std::size_t before = merged.size();
    for (Sample& sample : samples) {
      for (Region& region : sample.regions) {
        if (region.is_ignored || !sources.has(region.value, format) ||
            !merged.insert(&region).second)
          continue;
        region.value = *target;
        region.is_no_data = false;
      }
    }
    if (merged.size() == before) unused.push_back(word);
  }
  return unused;
}

/// A declared no-data value is unlabelled, unless it is all that the objects have around them.
void settle_no_data(std::vector<Sample>& samples, const DataOptions& options,
                    const Classes* known) {
  std::set<std::int64_t> others;
  for (const Sample& sample : samples) {
    for (const Region& region : sample.regions) {
      if (!region.is_ignored && !region.is_no_data) others.insert(region.value);
    }
  }
  for (Sample& sample : samples) {
    for (Region& region : sample.regions) {
      if (region.is_no_data && options.rules.threshold && others.size() < 2)
        region.is_ignored = false;
      if (!region.is_no_data || region.is_ignored) continue;
      const bool is_class = known != nullptr ? std::ranges::count(known->values, region.value) > 0
                                             : options.all_values || others.size() < 2;
      region.is_ignored = !is_class || (options.rules.threshold && others.size() > 1);
    }
  }
}

}  // namespace

Census::Census(std::vector<Sample>& samples, const DataOptions& options, const Classes* known)
    : samples_(samples), options_(options), known_(known) {
  std::vector<Sample*> all;
  all.reserve(samples.size() + 1);
  for (Sample& sample : samples) all.push_back(&sample);
  // The known classes are restated with the rest, as if one more mask held them.
  Sample model = {{.image = {}, .mask = "the model", .name = {}}};
  if (known != nullptr) {
    model.format = known->format;
    for (const std::int64_t value : known->values) model.regions.push_back({value});
    all.push_back(&model);
  }
  classes_.format = reconcile(all);
  for (const Region& region : model.regions) classes_.values.push_back(region.value);
  for (const std::string& word : merge(samples, options.rules.merge, classes_.format)) {
    if (known == nullptr)
      refuse(fmt::format("no mask has a value that --merge {} names", shown(word)));
  }
  settle_no_data(samples, options, known != nullptr ? &classes_ : nullptr);

  std::map<std::pair<bool, std::int64_t>, Tally> tallies;
  for (const Sample& sample : samples) {
    for (const Region& region : sample.regions) {
      pixels_ += region.pixels;
      const std::int64_t value = is_gap(region) ? INT64_MAX : region.value;
      Tally& tally =
          tallies.try_emplace({region.is_ignored, value}, Tally{value, region.is_ignored})
              .first->second;
      tally.pixels += region.pixels;
      tally.solid += region.solid;
      tally.blobs += region.blobs;
      tally.uses.emplace_back(&sample, &region);
    }
  }
  for (auto& [key, tally] : tallies) {
    if (tally.is_ignored && !options.rules.threshold && tallies.contains({false, tally.value})) {
      refuse(fmt::format("--ignore names {} in {}, but not in masks that store it another way",
                         classes_.text_of(tally.value), shown(tally.first_file())),
             "give it as a colour, such as 9B9B9B");
    }
    (tally.is_ignored ? ignored_ : counted_).push_back(std::move(tally));
  }
  if (known != nullptr) return;
  if (!options.rules.ignore.empty() && ignored_.empty())
    fmt::print(stderr, "warning: no mask has a value that --ignore names\n");
  for (const Tally& tally : counted_) classes_.values.push_back(tally.value);
  name_classes();
}

void Census::name_classes() {
  std::vector<std::string> names(classes_.values.size());
  const auto give = [&](const ValueList& values, const std::string& name) {
    bool is_used = false;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!values.has(classes_.values[i], classes_.format)) continue;
      names[i] = name;
      is_used = true;
    }
    return is_used;
  };
  if (!options_.rules.labels.empty() && !options_.rules.threshold) {
    give(ValueList("0", ""), "background");
    for (const auto& [label, value] : options_.rules.labels)
      give(ValueList(std::to_string(value), ""), label);
  }
  for (const auto& [value, name] : options_.declared) {
    if (!options_.rules.threshold) give(ValueList(std::to_string(value), ""), name);
  }
  std::vector<std::string> in_order;
  for (const std::string& word : options_.names) {
    if (word.find('=') == std::string::npos) {
      std::ranges::copy(comma_parts(word), std::back_inserter(in_order));
      continue;
    }
    const auto [value, name] = sides_of(word, "--names 255=cell");
    if (!give(ValueList(value, "--names"), name))
      refuse(fmt::format("no class has the value that --names {} names", shown(word)));
  }
  if (!in_order.empty() && in_order.size() != names.size()) {
    refuse(fmt::format("--names gives {} names, but there are {} classes", in_order.size(),
                       names.size()),
           "give one for each, in the order of their values; or name some, as in --names 255=cell");
  }
  if (!in_order.empty()) names = in_order;
  if (!std::ranges::all_of(names, &std::string::empty)) classes_.names = names;
}

void Census::print() const {
  fmt::print("  {:10}{:>9}{:>8}  {}\n", "value", "share", "files", "class");
  const auto print_row = [&](const Tally& tally, std::string meaning) {
    const bool has_value = tally.value != INT64_MAX || !tally.is_ignored;
    if (has_value && classes_.format.kind == Kind::palette)
      meaning += fmt::format("  (#{:06X})", color_of(tally.value, classes_.format));
    std::set<const Sample*> files;
    for (const auto& [sample, region] : tally.uses) files.insert(sample);
    fmt::print("  {:10}{:8.3f}%{:8}  {}\n", has_value ? classes_.text_of(tally.value) : "no data",
               100 * static_cast<double>(tally.pixels) / static_cast<double>(pixels_), files.size(),
               meaning);
  };
  for (std::size_t i = 0; i < counted_.size(); ++i) {
    const bool is_named = !classes_.names.empty() && !classes_.names[i].empty();
    print_row(counted_[i], std::to_string(i) + (is_named ? "  " + shown(classes_.names[i]) : ""));
  }
  for (const Tally& tally : ignored_) print_row(tally, "ignored");
}

Classes Census::settle() {
  if (counted_.empty()) refuse("every mask pixel is ignored");
  const bool are_declared = !options_.declared.empty() && !options_.rules.threshold &&
                            classes_.format.kind != Kind::color;
  for (const Tally& tally : counted_) {
    if (!are_declared || known_ != nullptr || options_.all_values ||
        options_.declared.contains(tally.value))
      continue;
    refuse(fmt::format("{} has the value {}, which is not among the labels of dataset.json",
                       shown(tally.first_file()), tally.value),
           "pass --ignore with it, or --merge it into a class; if it is one, add it there");
  }
  if (known_ == nullptr)
    refuse_false_classes(counted_, samples_, classes_, options_.all_values || are_declared);
  for (Sample& sample : samples_) {
    for (Region& region : sample.regions) {
      const auto found = std::ranges::find(classes_.values, region.value);
      if (found == classes_.values.end() && !region.is_ignored) {
        refuse(fmt::format("{} has the value {}, which is not a class of the model",
                           shown(sample.pair.mask), classes_.text_of(region.value)),
               "pass --ignore with it, or --merge it into a class");
      }
      region.label = region.is_ignored ? unlabelled : found - classes_.values.begin();
    }
  }
  return known_ != nullptr ? *known_ : classes_;
}

}  // namespace spool::segment
