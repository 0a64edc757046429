#include "data/split.hpp"

#include <map>
#include <set>

#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;
/// Samples that must be on one side.
using Group = std::vector<Sample*>;

/// The group of each sample: the first `depth` folders of its name, or itself if it is in none.
std::vector<std::string> folder_keys(const std::vector<Sample>& samples, int depth) {
  std::vector<std::string> keys;
  for (const Sample& sample : samples) {
    fs::path key;
    int taken = 0;
    for (const fs::path& part : sample.pair.name.parent_path()) {
      if (taken++ < depth) key /= part;
    }
    keys.push_back(key.empty() ? sample.pair.name : key);
  }
  return keys;
}

/// By the outermost level of sub-folders that has enough; or nothing, if none has.
std::vector<std::string> by_folder(const std::vector<Sample>& samples, std::int64_t enough) {
  std::int64_t deepest = 0;
  for (const Sample& sample : samples)
    deepest = std::max(deepest, std::ranges::distance(sample.pair.name) - 1);
  for (int depth = 1; depth <= deepest; ++depth) {
    const std::vector<std::string> keys = folder_keys(samples, depth);
    std::set<std::string> folders;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (samples[i].pair.name.has_parent_path()) folders.insert(keys[i]);
    }
    if (std::ssize(folders) >= enough) return keys;
  }
  return {};
}

/// In the order of their first samples. Groups that share an identical image are joined.
std::vector<Group> groups_of(std::vector<Sample>& samples, const std::vector<std::string>& keys) {
  std::vector<std::size_t> parents(samples.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](std::size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  const auto join = [&](std::size_t a, std::size_t b) {
    const auto [first, second] = std::minmax({root_of(a), root_of(b)});
    parents[second] = first;
  };
  std::map<std::string, std::size_t> by_key;
  std::map<std::uint64_t, std::size_t> by_picture;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (!keys.empty()) join(i, by_key.try_emplace(keys[i], i).first->second);
    if (!samples[i].is_blank())
      join(i, by_picture.try_emplace(samples[i].picture_hash, i).first->second);
  }
  std::map<std::size_t, Group> groups;
  for (std::size_t i = 0; i < samples.size(); ++i) groups[root_of(i)].push_back(&samples[i]);
  std::vector<Group> ordered;
  ordered.reserve(groups.size());
  for (auto& [root, group] : groups) ordered.push_back(std::move(group));
  return ordered;
}

std::set<std::uint8_t> labels_in(const Group& group) {
  std::set<std::uint8_t> labels;
  for (const Sample* sample : group) {
    for (const Region& region : sample->regions) labels.insert(region.label);
  }
  labels.erase(unlabelled);
  return labels;
}

void refuse_leaks(const std::vector<Sample>& samples, const Classes& classes) {
  std::map<std::uint64_t, const Sample*> trained;
  std::set<std::uint8_t> learned = {unlabelled};
  for (const Sample& sample : samples) {
    if (sample.is_held_out) continue;
    if (!sample.is_blank()) trained.emplace(sample.picture_hash, &sample);
    for (const Region& region : sample.regions) learned.insert(region.label);
  }
  for (const Sample& sample : samples) {
    if (!sample.is_held_out) continue;
    if (const auto same = trained.find(sample.picture_hash); same != trained.end()) {
      refuse(fmt::format("{} is held out, but is identical to the training image {}",
                         shown(sample.pair.image), shown(same->second->pair.image)),
             "remove one of them from --images or --val-images");
    }
    for (const Region& region : sample.regions) {
      if (learned.contains(region.label)) continue;
      refuse(fmt::format("the class {} is in {}, which is held out, but in no training mask",
                         shown(classes.name(region.label)), shown(sample.pair.mask)),
             "move an example of it to --images, or pass --ignore with its value");
    }
  }
}

/// Holds out the fold's groups, but none that has the last examples of a class.
void hold_out_fold(const std::vector<Group>& groups, const Classes& classes,
                   const DataOptions& options, std::vector<std::string>& notes) {
  const std::int64_t folds = std::min(options.folds, std::ssize(groups));
  const std::int64_t fold = options.fold.value_or(folds);
  if (fold > folds) refuse(fmt::format("--fold is {}, but there are only {} folds", fold, folds));
  std::vector<std::int64_t> left(classes.count());
  for (const Group& group : groups) {
    for (const std::uint8_t label : labels_in(group)) ++left[label];
  }
  const auto hold_out = [&](const Group& group, bool tells) {
    const std::set<std::uint8_t> labels = labels_in(group);
    const auto last = std::ranges::find_if(labels, [&](std::uint8_t l) { return left[l] == 1; });
    if (last != labels.end() && tells) {
      notes.push_back(
          fmt::format("{} is not held out, since class {} would have no example to learn from.",
                      shown(group[0]->pair.image), shown(classes.name(*last))));
    }
    if (last != labels.end() || labels.empty()) return false;
    for (const std::uint8_t label : labels) --left[label];
    for (Sample* sample : group) sample->is_held_out = true;
    return true;
  };
  bool has_some = false;
  for (std::int64_t i = fold - 1; i < std::ssize(groups); i += folds)
    has_some = hold_out(groups[i], true) || has_some;
  for (std::size_t i = groups.size(); !has_some && i-- > 0;) has_some = hold_out(groups[i], false);
  if (!has_some) {
    refuse("nothing can be held out, since each part of the set has the only examples of a class",
           "add images, or pass --val-images and --val-masks, or --ignore the rarest values");
  }
}

}  // namespace

std::vector<std::string> split_samples(std::vector<Sample>& samples, const Classes& classes,
                                       const DataOptions& options) {
  if (!options.val_images.empty()) {
    refuse_leaks(samples, classes);
    return {};
  }
  std::vector<std::string> notes;
  std::vector<std::string> keys;
  if (options.split != "image") keys = by_folder(samples, std::max<std::int64_t>(options.folds, 5));
  if (keys.empty() && options.split == "folder") keys = by_folder(samples, 2);
  if (keys.empty() && options.split == "folder")
    refuse("--split folder needs images in two sub-folders or more", "pass --split image");
  const std::size_t parts =
      keys.empty() ? samples.size() : std::set(keys.begin(), keys.end()).size();
  if (parts < samples.size())
    notes.push_back(
        fmt::format("The {} sub-folders are each held out whole, or not at all.", parts));

  const std::vector<Group> groups = groups_of(samples, keys);
  if (groups.size() < parts)
    notes.emplace_back("Identical images are kept on one side of the split.");
  if (groups.size() == 1) {
    refuse("any split would have identical images on both sides",
           keys.empty() ? "add other images, or pass --val-images and --val-masks"
                        : "remove the copies, or pass --split image");
  }
  hold_out_fold(groups, classes, options, notes);
  return notes;
}

void hold_out_fifths(std::vector<Sample>& samples) {
  for (std::size_t i = 0; i < samples.size(); ++i)
    samples[i].is_held_out = (i + 1) % std::min<std::size_t>(5, samples.size()) == 0;
}

}  // namespace spool::segment
