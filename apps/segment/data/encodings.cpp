// Masks from several tools or people store a class as different values, or use one value for
// different classes. Which files have which values shows the first, and the pictures the second.

#include <array>
#include <map>
#include <set>

#include "data/tallies.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Kind = vision::MaskFormat::Kind;
using Uses = decltype(Tally::uses);

/// The mean colour of some regions, with 1 as white, and their variance around it.
struct Look {
  explicit Look(const Uses& uses) {
    const auto count = static_cast<double>(uses.size());
    for (const auto& [sample, region] : uses) {
      const double white = sample->channels.bits > 0 ? std::exp2(sample->channels.bits) - 1 : 1;
      for (std::size_t c = 0; c < color.size(); ++c) {
        const double level = region->means[std::min(c, region->means.size() - 1)] / white;
        if (std::isnan(level)) continue;
        color.at(c) += level / count;
        variance += level * level / count;
      }
    }
    for (const double level : color) variance -= level * level;
  }

  [[nodiscard]] double squared_distance(const Look& other) const {
    return std::inner_product(color.begin(), color.end(), other.color.begin(), 0.0, std::plus(),
                              [](double a, double b) { return (a - b) * (a - b); });
  }
  [[nodiscard]] bool differs_from(const Look& other) const {
    const double least = 0.01 * std::max(std::ranges::max(color), std::ranges::max(other.color));
    return squared_distance(other) > 8 * (variance + other.variance + (least * least));
  }

  std::array<double, 3> color = {};
  double variance = 0;
};

/// Whether no kind of file has both.
bool are_of_other_formats(const Tally& a, const Tally& b) {
  const auto format_of = [](const auto& use) {
    return std::pair(use.first->format.kind, use.first->format.bits < 8);
  };
  std::set<std::pair<Kind, bool>> formats;
  std::ranges::transform(a.uses, std::inserter(formats, formats.end()), format_of);
  return std::ranges::none_of(b.uses,
                              [&](const auto& use) { return formats.contains(format_of(use)); });
}

/// Whether two values that never meet may be one class. Sets with one kind of object in each image
/// are common too, but they number their classes, or colour them, in one way.
bool may_be_one(const Masks& masks, const Tally& a, const Tally& b) {
  if (are_of_other_formats(a, b)) return true;
  if (masks.classes.format.kind == Kind::color) {
    std::int64_t distance = 0;
    for (const int shift : {0, 8, 16})
      distance = std::max(distance, std::abs((a.value >> shift & 255) - (b.value >> shift & 255)));
    const bool has_palettes = a.uses[0].first->format.kind == Kind::palette;
    // OpenCV writes blue first.
    const std::int64_t reversed = ((a.value & 255) << 16) | (a.value & 0xFF00) | (a.value >> 16);
    return distance <= 48 || reversed == b.value || has_palettes || a.value % gray_step == 0 ||
           b.value % gray_step == 0;
  }
  const auto is_number = [](const Tally& t) {
    return t.value >= 0 && t.value < usual_most_classes;
  };
  return !is_number(a) || !is_number(b);
}

/// Whether it is more than chance that two values never meet: they are in many files, or in nearly
/// all that have any object.
bool keep_apart(const Masks& masks, const Tally& a, const Tally& b) {
  if (ever_meet(a, b)) return false;
  const auto has_company = [&](const Tally& tally) {
    return std::ranges::any_of(masks.objects, [&](const Tally* other) {
      return other != &tally && ever_meet(tally, *other);
    });
  };
  const std::size_t files = masks.samples.size();
  return a.uses.size() * b.uses.size() >= 3 * files ||
         (a.uses.size() + b.uses.size()) * 10 >= files * 9 || (!has_company(a) && !has_company(b));
}

void refuse_several_ways(const Masks& masks) {
  // The rarer value of each pair, and the commoner, with those that look most alike first.
  std::multimap<double, std::pair<const Tally*, const Tally*>> suspects;
  for (const Tally& a : masks.tallies) {
    for (const Tally& b : masks.tallies) {
      const bool is_rarer = std::pair(a.uses.size(), a.value) < std::pair(b.uses.size(), b.value);
      if (!is_rarer || !keep_apart(masks, a, b) || !may_be_one(masks, a, b)) continue;
      const Look own(a.uses);
      const Look other(b.uses);
      const auto [low, high] = std::minmax(a.value, b.value);
      const bool is_classic =
          masks.objects.size() == 2 && low == 1 && (high == 255 || high == 65535);
      if (is_classic || !own.differs_from(other))
        suspects.emplace(own.squared_distance(other), std::pair(&a, &b));
    }
  }
  if (suspects.empty()) return;
  std::string merges;
  std::map<const Tally*, const Tally*> targets;
  for (const auto& [distance, pair] : suspects) {
    const auto conflicts = [&](const auto& entry) {
      return entry.first == pair.first || entry.first == pair.second ||
             entry.second == pair.first ||
             (entry.second == pair.second && ever_meet(*entry.first, *pair.first));
    };
    if (std::ranges::any_of(targets, conflicts)) continue;
    targets.insert(pair);
    merges += fmt::format(" {}={}", masks.word(*pair.first), masks.word(*pair.second));
  }
  const auto [a, b] = suspects.begin()->second;
  refuse(
      fmt::format("{} has the value {} and {} has {}, but no mask has both, so they may be one "
                  "class that is stored in two ways",
                  shown(a->first_file()), masks.text(*a), shown(b->first_file()), masks.text(*b)),
      fmt::format("pass --merge{} if those are the same classes; if none are, pass --all-values",
                  merges));
}

[[noreturn]] void refuse_two_meanings(const Sample& object, const std::string& value,
                                      const Sample& background) {
  refuse(fmt::format("{} seems to have {} for its objects, but {} has that for its background",
                     shown(object.pair.mask), value, shown(background.pair.mask)),
         "give the masks of one kind the values of the other; or, if they are right, pass "
         "--all-values");
}

/// Masks that count from 1 lack the others' background, and have it under the value of an object.
void refuse_shifted_values(const Masks& masks) {
  const auto is_most = [](const auto& use) {
    return 2 * use.second->pixels > volume_of(use.first->size);
  };
  const Uses& widest = std::ranges::max_element(masks.tallies, {}, [&](const Tally& tally) {
                         return std::ranges::count_if(tally.uses, is_most);
                       })->uses;
  std::set<const Sample*> usual;
  for (const auto& [sample, region] : widest) usual.insert(sample);
  const Look background(widest);
  for (const Tally& tally : masks.tallies) {
    Uses as_object;
    Uses as_most;
    for (const auto& use : tally.uses) {
      if (usual.contains(use.first)) as_object.push_back(use);
      if (!usual.contains(use.first) && is_most(use)) as_most.push_back(use);
    }
    if (as_object.size() < 2 || as_most.empty()) continue;
    const Look object(as_object);
    const Look most(as_most);
    if (object.differs_from(background) &&
        9 * most.squared_distance(background) < most.squared_distance(object))
      refuse_two_meanings(*as_object[0].first, masks.text(tally), *as_most[0].first);
  }
}

/// With two values, some files may have them the other way round. Then the value that covers most
/// of a file, and the one that is brighter in its picture, are both the opposite of the others'.
void refuse_swapped_values(const Masks& masks) {
  if (masks.tallies.size() != 2) return;
  std::array<std::array<std::vector<const Sample*>, 2>, 2> files;  // By cover, and by brightness.
  for (const auto& [sample, first] : masks.tallies[0].uses) {
    const auto second = std::ranges::find_if(sample->regions, [&](const Region& r) {
      return !r.is_ignored && r.value == masks.tallies[1].value;
    });
    if (second == sample->regions.end()) continue;
    const double contrast = std::accumulate(second->means.begin(), second->means.end(), 0.0) -
                            std::accumulate(first->means.begin(), first->means.end(), 0.0);
    const auto [least, most] = std::minmax(first->pixels, second->pixels);
    if (most > 2 * least && std::abs(contrast) > sample->levels.color.deviation)
      files.at(most == second->pixels ? 1 : 0).at(contrast > 0 ? 1 : 0).push_back(sample);
  }
  for (const int bright : {0, 1}) {
    const auto& usual = files[0].at(bright);
    const auto& swapped = files[1].at(1 - bright);
    if (usual.empty() || swapped.empty() || !files[0].at(1 - bright).empty() ||
        !files[1].at(bright).empty())
      continue;
    refuse_two_meanings(*usual[0], masks.text(masks.tallies[1]), *swapped[0]);
  }
}

}  // namespace

bool ever_meet(const Tally& a, const Tally& b) {
  // Uses are in the order of the samples.
  return std::ranges::any_of(a.uses, [&](const auto& use) {
    return std::ranges::binary_search(b.uses, use.first, {}, &Uses::value_type::first);
  });
}

void refuse_mixed_encodings(const Masks& masks) {
  refuse_several_ways(masks);
  refuse_shifted_values(masks);
  refuse_swapped_values(masks);
}

}  // namespace spool::segment
