#include "data/pairing.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <exception>
#include <fstream>
#include <unordered_map>

#include "data/channels.hpp"
#include "data/files.hpp"
#include "data/listed.hpp"
#include "data/rules.hpp"
#include "model/reader.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;
using AnnotationKind = AnnotationFile::Kind;

std::vector<Name> names_of(const Paths& files, const fs::path& folder) {
  std::vector<Name> names;
  names.reserve(files.size());
  for (const fs::path& file : files) names.emplace_back(file.lexically_relative(folder));
  return names;
}

/// By their sizes and first bytes, which is enough to tell an image from its mask.
bool is_copy(const fs::path& a, const fs::path& b) {
  const auto start_of = [](const fs::path& path) {
    std::string bytes(1U << 16U, '\0');
    std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    return bytes;
  };
  return fs::file_size(a) == fs::file_size(b) && start_of(a) == start_of(b);
}

/// The JSON files of a folder, by what they hold.
struct JsonFiles {
  explicit JsonFiles(const Paths& files) {
    for (const fs::path& file : files) {
      try {
        AnnotationFile read = read_annotations(file);
        if (read.kind == AnnotationKind::labelme) labelme.emplace(file, read.entries[0].annotation);
        if (read.kind == AnnotationKind::coco) coco.emplace(file, std::move(read));
      } catch (const std::runtime_error&) {
        failures.emplace(file, std::current_exception());
      }
    }
  }

  std::map<fs::path, std::shared_ptr<const Annotation>> labelme;
  std::map<fs::path, AnnotationFile> coco;
  /// They wait, since a file that nothing needs is only a leftover.
  std::map<fs::path, std::exception_ptr> failures;
};

class Pairer {
 public:
  Pairer(const fs::path& images, const fs::path& masks, const Affixes& affixes)
      : image_folder_(images),
        mask_folder_(masks),
        given_{{composed(affixes.image_prefix), composed(affixes.image_suffix)},
               {composed(affixes.mask_prefix), composed(affixes.mask_suffix)}},
        images_(list_files(images, pairing_.skipped, masks)) {
    if (images_.images.empty()) refuse_no_images(images);
    group_channels(affixes.channels);
    if (pairing_.channels != affixes.channels && !affixes.may_lack_channels)
      refuse(fmt::format("no name in {} ends in {}", shown(images), shown(affixes.channels[0])),
             "give --channel-files what the names have before their extension");
    if (fs::is_regular_file(masks)) {
      const AnnotationFile file = read_annotations(masks);
      if (file.kind != AnnotationKind::coco)
        refuse(shown(masks) + " is not a folder, or a COCO file", "give its folder as --masks");
      pair_coco(masks, file);
    } else {
      pair_folder();
    }
    if (pairing_.pairs.empty())
      refuse_no_pairs("give each mask the name of its image, or that and a --mask-suffix");
    refuse_dropped_parts();
    skip_unused(images_.json, "that are not images");
  }

  Pairing take() { return std::move(pairing_); }

 private:
  /// From here on, an image is the file of its first channel, which has a suffix like any other.
  void group_channels(const std::vector<std::string>& suffixes) {
    if (suffixes.empty()) return;
    other_channels_ = take_other_channels(images_.images, suffixes);
    if (other_channels_.empty()) return;
    pairing_.channels = suffixes;
    given_.image.suffix = composed(suffixes[0]);
  }

  /// Decides whether the masks are the folder's images, its LabelMe files or its COCO file.
  void pair_folder() {
    const bool is_shared =
        fs::is_directory(mask_folder_) && fs::equivalent(image_folder_, mask_folder_);
    const Listing masks =
        is_shared ? images_ : list_files(mask_folder_, pairing_.skipped, image_folder_);
    if (is_shared) mask_folder_ = image_folder_;
    if (!is_shared && given_.image.size() == 0)
      group_channels(numbered_channels(images_.images, masks.images));
    const Sides sides = sides_with(masks.images, is_shared);
    const Proposal proposal = infer_rule(sides, given_);
    const std::size_t drawn = masks.json.empty() ? 0 : count_masks(proposal, masks.images);
    const bool is_settled = drawn > 2 * masks.json.size() || (drawn > 0 && given_.mask.size() > 0);
    const JsonFiles json(is_settled ? Paths() : masks.json);

    if (!json.labelme.empty() && drawn <= 2 * json.labelme.size()) {
      if (2 * drawn >= json.labelme.size()) {
        Rule rule = proposal.choices[0].rule;
        rule.mask.suffix += masks.images[proposal.choices[0].pairs[0].second].extension();
        refuse(shown(mask_folder_) + " has both masks and LabelMe files",
               fmt::format("pass {} for the masks, or --mask-suffix=.json", rule.flags()));
      }
      pair_labelme(json);
      if (!is_shared) skip_unused(masks.images, "that are not LabelMe files");
    } else if (drawn == 0 && json.coco.size() > 1) {
      refuse(fmt::format("{} has {} COCO files", shown(mask_folder_), json.coco.size()),
             "choose one, as in --masks " + shown(json.coco.begin()->first));
    } else if (drawn == 0 && json.coco.size() == 1) {
      pair_coco(json.coco.begin()->first, json.coco.begin()->second);
    } else if (drawn == 0 && !json.failures.empty()) {
      std::rethrow_exception(json.failures.begin()->second);
    } else {
      if (masks.images.empty()) refuse_no_images(mask_folder_);
      pair_names(sides, proposal, masks.images);
    }
    skip_unused(masks.json, "that are not images");
  }

  [[nodiscard]] Sides sides_with(const Paths& masks, bool is_shared) const {
    return {names_of(images_.images, image_folder_), names_of(masks, mask_folder_), is_shared};
  }

  /// Annotations often lie beside copies of the images, which are no masks.
  [[nodiscard]] std::size_t count_masks(const Proposal& proposal, const Paths& masks) const {
    if (!proposal.is_sure) return 0;
    return std::ranges::count_if(proposal.choices[0].pairs, [&](const auto& pair) {
      return !is_copy(images_.images[pair.first], masks[pair.second]);
    });
  }

  void pair_labelme(const JsonFiles& json) {
    Paths files;
    for (const auto& [file, annotation] : json.labelme) files.push_back(file);
    for (const auto& [file, failure] : json.failures) files.push_back(file);
    const Sides sides = sides_with(files, false);
    pair_names(sides, infer_rule(sides, given_), files);
    for (Pair& pair : pairing_.pairs) {
      if (json.failures.contains(pair.mask)) std::rethrow_exception(json.failures.at(pair.mask));
      pair.annotation = json.labelme.at(pair.mask);
    }
  }

  void pair_names(const Sides& sides, const Proposal& proposal, const Paths& masks) {
    // With no rule to trust, files of one name are the first thing to tell of.
    const Rule& rule = proposal.is_sure ? proposal.choices[0].rule : given_;
    if (proposal.is_sure) require_one_choice(proposal, masks);
    std::unordered_map<std::string, fs::path> mask_of;
    for (std::size_t m = 0; m < masks.size(); ++m) {
      if (const auto key = rule.mask_key(sides.masks[m], sides.is_shared)) {
        add_once(mask_of, *key, masks[m]);
      } else if (!sides.is_shared) {
        skip(masks[m], "without the mask " + affix_name(rule.mask));
      }
    }
    std::unordered_map<std::string, fs::path> image_of;
    for (std::size_t i = 0; i < sides.images.size(); ++i) {
      const fs::path& image = images_.images[i];
      if ((sides.is_shared && rule.mask_key(sides.images[i], true)) || skip_repeat(image)) continue;
      const std::optional<std::string> key = rule.image.key_of(sides.images[i]);
      if (key) add_once(image_of, *key, image);
      if (const auto mask = key ? mask_of.extract(*key) : decltype(mask_of)::node_type()) {
        add_pair(image, mask.mapped());
      } else {
        skip(image, key ? "without a mask" : "without the image " + affix_name(rule.image));
      }
    }
    for (const auto& [key, mask] : mask_of) skip(mask, "without an image");
    if (!proposal.is_sure && !proposal.choices[0].pairs.empty()) {
      refuse_no_pairs(fmt::format("pass {}, if {}", proposal.choices[0].rule.flags(),
                                  example(proposal.choices[0], masks)));
    }
    if (rule != given_)
      pairing_.inferred =
          Rule{pairing_.channels.empty() ? rule.image : Pattern{rule.image.prefix, ""}, rule.mask}
              .flags();
  }

  /// A leftover whose name goes on from a paired file's may be a part of it: another object of a
  /// mask, as `a_mask_1` is, or another channel of every image, as `a_nir` is.
  void refuse_dropped_parts() const {
    std::unordered_map<std::string, std::pair<const Pair*, bool>> paired;
    for (const Pair& pair : pairing_.pairs) {
      paired[stem_of(pair.image)] = {&pair, false};
      paired[stem_of(pair.mask)] = {&pair, true};
    }
    std::map<std::string, std::size_t> channels;
    for (const auto& [reason, files] : pairing_.skipped) {
      for (const fs::path& file : reason.starts_with("without") ? files : Paths()) {
        const std::string stem = stem_of(file);
        const std::size_t at = stem.find_last_of("_-. ");
        const auto found = at == std::string::npos ? paired.end() : paired.find(stem.substr(0, at));
        if (found == paired.end()) continue;
        const auto [pair, is_mask] = found->second;
        if (is_mask && !pair->annotation &&
            stem.find_first_not_of("0123456789", at + 1) == std::string::npos) {
          refuse(fmt::format("{} seems to be a second mask of {}", shown(file), shown(pair->image)),
                 fmt::format("draw it into {}, or move it away", shown(pair->mask)));
        }
        if (!is_mask && given_.image.size() + given_.mask.size() == 0 &&
            2 * ++channels[stem.substr(at)] > pairing_.pairs.size()) {
          refuse(fmt::format("{} seems to have one file for each channel, as {} and {} are",
                             shown(image_folder_), shown(pair->image), shown(file)),
                 fmt::format("give each file a suffix, and list those in --channel-files; or, to "
                             "leave the others out, "
                             "pass --image-suffix={}",
                             shown(pair->image.extension())));
        }
      }
    }
  }

  void require_one_choice(const Proposal& proposal, const Paths& masks) const {
    if (proposal.choices.size() == 1) return;
    std::string choices;
    for (const Choice& choice : proposal.choices) {
      choices += fmt::format("\n    {}  ({} pairs: {})", choice.rule.flags(), choice.pairs.size(),
                             example(choice, masks));
    }
    std::set<std::string> suffixes;
    for (const Choice& choice : proposal.choices) {
      const Rule& first = proposal.choices[0].rule;
      if (choice.rule.mask == first.mask && choice.rule.image.prefix == first.image.prefix &&
          !choice.rule.image.suffix.empty())
        suffixes.insert(choice.rule.image.suffix);
    }
    if (proposal.has_channel_files || suffixes.size() == proposal.choices.size()) {
      refuse(shown(image_folder_) + " seems to have one file for each channel",
             fmt::format("pass --channel-files={}; or, to use just one, pass one of{}",
                         shown(fmt::to_string(fmt::join(suffixes, ","))), choices));
    }
    refuse(fmt::format("the images in {} and the masks in {} can be paired in several ways",
                       shown(image_folder_), shown(mask_folder_)),
           "pass one of" + choices);
  }

  void pair_coco(const fs::path& path, const AnnotationFile& file) {
    const Paths& images = images_.images;
    const std::vector<Name> names = names_of(images, image_folder_);
    const auto found = find_listed(file, path, names, image_folder_);
    std::vector<bool> is_used(file.entries.size());
    for (std::size_t i = 0; i < images.size(); ++i) {
      const std::optional<std::size_t> entry = found[i];
      if (entry) is_used[*entry] = true;
      if (skip_repeat(images[i])) continue;
      if (entry && given_.image.key_of(names[i])) {
        add_pair(images[i], path);
        pairing_.pairs.back().annotation = file.entries[*entry].annotation;
      } else {
        skip(images[i], entry ? "without the image " + affix_name(given_.image) : "without a mask");
      }
    }
    for (std::size_t e = 0; e < is_used.size(); ++e) {
      if (!is_used[e]) skip(file.entries[e].file_name, "without an image");
    }
    if (pairing_.pairs.empty())
      refuse_no_pairs("give the folder of the files that it lists as --images");
  }

  [[nodiscard]] std::string example(const Choice& choice, const Paths& masks) const {
    return fmt::format("{} has the mask {}", shown(images_.images[choice.pairs[0].first]),
                       shown(masks[choice.pairs[0].second]));
  }

  [[noreturn]] void refuse_no_pairs(const std::string& fix) const {
    refuse(fmt::format("found no pairs of an image in {} and a mask in {}", shown(image_folder_),
                       shown(mask_folder_)),
           fix);
  }

  static std::string affix_name(const Pattern& pattern) {
    return pattern.prefix.empty()   ? "suffix"
           : pattern.suffix.empty() ? "prefix"
                                    : "prefix and suffix";
  }

  static void add_once(std::unordered_map<std::string, fs::path>& named, const std::string& key,
                       const fs::path& path) {
    if (const auto [first, is_new] = named.emplace(key, path); !is_new) {
      refuse(fmt::format("{} and {} have the same name", shown(first->second), shown(path)),
             "remove one; or, if one is the other's mask, give its extension as --mask-suffix");
    }
  }

  void add_pair(const fs::path& image, const fs::path& mask) {
    if (fs::equivalent(image, mask)) {
      refuse(fmt::format("{} and its mask {} are one file", shown(image), shown(mask)),
             "say which files are masks with --mask-prefix or --mask-suffix");
    }
    pairing_.pairs.push_back(
        {image, mask, image.lexically_relative(image_folder_), nullptr, other_channels_[image]});
  }

  void skip(const fs::path& file, const std::string& reason) {
    pairing_.skipped[reason].push_back(file);
  }

  bool skip_repeat(const fs::path& image) {
    if (!images_.repeats.contains(image)) return false;
    skip(image, "that link to images already listed");
    return true;
  }

  /// Notes those of `files` that are neither a pair's mask nor noted already.
  void skip_unused(const Paths& files, const std::string& reason) {
    if (files.empty()) return;
    std::set<fs::path> known;
    for (const Pair& pair : pairing_.pairs) known.insert(pair.mask);
    for (const auto& [other, paths] : pairing_.skipped) known.insert(paths.begin(), paths.end());
    for (const fs::path& file : files) {
      if (!known.contains(file) && !fs::equivalent(file, mask_folder_)) skip(file, reason);
    }
  }

  Pairing pairing_;
  fs::path image_folder_;
  fs::path mask_folder_;
  Rule given_;
  Listing images_;
  std::map<fs::path, Paths> other_channels_;
};

}  // namespace

void Pairing::warn(std::size_t most) const { warn_of(skipped, most); }

Pairing pair_files(const fs::path& images, const fs::path& masks, const Affixes& affixes) {
  return Pairer(images, masks, affixes).take();
}

}  // namespace spool::segment
