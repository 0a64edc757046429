#include "data/false_classes.hpp"

#include <map>
#include <set>

#include "data/mask.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Kind = vision::MaskFormat::Kind;
using Tallies = std::vector<Tally>;

/// More distinct values than this are usually soft edges or object numbers. Levels below it are
/// taken for class numbers.
constexpr std::int64_t usual_most_classes = 64;

struct Masks {
  const Tallies& tallies;
  const std::vector<Sample>& samples;
  const Classes& classes;
  std::int64_t pixels;
  /// All but the background, which is the value that most files have.
  std::vector<const Tally*> objects;

  [[nodiscard]] std::string text(const Tally& tally) const { return classes.text_of(tally.value); }
  /// As a flag takes it, with nothing that a shell would act on.
  [[nodiscard]] std::string word(const Tally& tally) const {
    return text(tally).substr(classes.format.kind == Kind::color ? 1 : 0);
  }
  [[nodiscard]] bool is_gray() const { return classes.format.kind == Kind::gray; }
};

/// Soft edges show as bright levels that are almost the same, or as several rare values that form
/// only lines.
void refuse_soft_edges(const Masks& masks) {
  if (masks.classes.format.kind == Kind::palette) return;
  int thin = 0;
  for (std::size_t i = 1; i < masks.tallies.size(); ++i) {
    const Tally& tally = masks.tallies[i];
    const Tally& before = masks.tallies[i - 1];
    if (masks.is_gray() && tally.value < usual_most_classes) continue;
    const bool is_near = masks.is_gray() && tally.value <= 255 && before.value >= tally.value - 2;
    const bool is_thin = tally.solid * 10 < tally.pixels && tally.pixels * 50 < masks.pixels;
    if (!is_near && !(is_thin && ++thin == 2)) continue;
    const Tally& edge = is_near ? before : tally;
    refuse_values(
        edge.first_file(),
        fmt::format("has the value {}, which looks like part of a soft edge", masks.text(edge)));
  }
}

/// Whether a region's value tells more of `feature` than chance would: an analysis of variance.
template <class Feature>
bool values_differ_in(const Masks& masks, const Feature& feature) {
  double between = 0;
  double squares = 0;
  double total = 0;
  double count = 0;
  for (const Tally* tally : masks.objects) {
    double own = 0;
    for (const auto& [sample, region] : tally->uses) {
      const double x = feature(*sample, *region);
      own += x;
      squares += x * x;
    }
    between += own * own / static_cast<double>(tally->uses.size());
    total += own;
    count += static_cast<double>(tally->uses.size());
  }
  const auto groups = static_cast<double>(masks.objects.size());
  const double spread = (squares - (total * total / count)) / (count - 1);
  const double within = (squares - between) / (count - groups);
  return count >= 1.5 * groups && spread > 1e-4 && within < spread / 3;
}

bool look_alike(const Masks& masks) {
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  bool differ =
      values_differ_in(masks, [&](const Sample&, const Region& r) { return std::log(r.pixels); }) ||
      values_differ_in(masks,
                       [&](const Sample&, const Region& r) { return ratio(r.solid, r.pixels); });
  std::size_t channels = 0;
  for (const Sample& sample : masks.samples)
    channels = std::max(channels, sample.levels.channels.size());
  for (std::size_t c = 0; c < channels && !differ; ++c) {
    differ = values_differ_in(masks, [&](const Sample& sample, const Region& region) {
      const std::size_t own = std::min(c, region.means.size() - 1);
      const Level& level = sample.levels.channels[own];
      const double contrast = (region.means[own] - level.median) / (level.high - level.low);
      return std::isfinite(contrast) ? contrast : 0;
    });
  }
  return !differ;
}

/// Object numbers are each one blob in a file. They count up to a number that varies from file to
/// file, or are never used again, or are many; and a number says nothing of how its object looks.
void refuse_object_numbers(const Masks& masks) {
  const std::int64_t values = std::ssize(masks.objects);
  std::int64_t uses = 0;
  std::int64_t single = 0;
  std::map<const Sample*, std::int64_t> counts;
  std::int64_t in_order = 0;
  for (std::int64_t i = 0; i < values; ++i) {
    for (const auto& [sample, region] : masks.objects[i]->uses) {
      ++uses;
      single += region->blobs == 1 ? 1 : 0;
      in_order += counts[sample]++ == i ? 1 : 0;
    }
  }
  const std::int64_t files = std::ssize(counts);
  const bool count_up = in_order * 10 >= uses * 9 && uses < values * files;
  if (values < 3 || single * 10 < uses * 7 || uses < files * 3 / 2) return;
  if (!(count_up || uses == values || values >= 5) || !look_alike(masks)) return;
  refuse(
      fmt::format("the masks seem to number their objects: in {}, as in the others, each value is "
                  "one blob, and all look alike",
                  shown(masks.objects.back()->first_file())),
      "for objects against the background, pass --threshold 0; if each value really is a class, "
      "pass --all-values");
}

/// Sets of values, such that no file has values of two sets.
std::vector<std::vector<const Tally*>> separate_sets(const Masks& masks) {
  std::vector<std::size_t> set_of(masks.objects.size());
  std::iota(set_of.begin(), set_of.end(), 0);
  std::map<const Sample*, std::size_t> first_in;
  for (std::size_t i = 0; i < set_of.size(); ++i) {
    for (const auto& [sample, region] : masks.objects[i]->uses) {
      const std::size_t other = set_of[first_in.try_emplace(sample, i).first->second];
      if (const std::size_t own = set_of[i]; own != other) std::ranges::replace(set_of, own, other);
    }
  }
  std::map<std::size_t, std::vector<const Tally*>> sets;
  for (std::size_t i = 0; i < set_of.size(); ++i) sets[set_of[i]].push_back(masks.objects[i]);
  std::vector<std::vector<const Tally*>> found;
  for (auto& [key, set] : sets) found.push_back(std::move(set));
  return found;
}

/// Whether two values that never meet may be one class. Sets with one kind of object in each image
/// are common too, but they number their classes, or colour them, in one way.
bool may_be_one(const Masks& masks, const Tally& a, const Tally& b) {
  const auto formats_of = [](const Tally& tally) {
    std::set<std::pair<Kind, bool>> formats;
    for (const auto& [sample, region] : tally.uses)
      formats.emplace(sample->format.kind, sample->format.bits < 8);
    return formats;
  };
  if (!std::ranges::includes(formats_of(a), formats_of(b)) &&
      !std::ranges::includes(formats_of(b), formats_of(a)))
    return true;
  if (masks.classes.format.kind == Kind::color) {
    std::int64_t distance = 0;
    for (const int shift : {0, 8, 16})
      distance = std::max(distance, std::abs((a.value >> shift & 255) - (b.value >> shift & 255)));
    const bool has_palettes = formats_of(a).begin()->first == Kind::palette;
    return distance <= 32 || has_palettes || a.value % gray_step == 0 || b.value % gray_step == 0;
  }
  const auto is_number = [](const Tally& t) {
    return t.value >= 0 && t.value < usual_most_classes;
  };
  return !is_number(a) || !is_number(b);
}

void refuse_several_ways(const Masks& masks) {
  const std::vector<std::vector<const Tally*>> sets = separate_sets(masks);
  for (std::size_t i = 1; i < sets.size(); ++i) {
    const Tally& a = *sets[0].back();
    const Tally& b = *sets[i].back();
    if (!may_be_one(masks, a, b)) continue;
    refuse(
        fmt::format("{} has the value {} and {} has {}, but no mask has both, so they may be one "
                    "class that is stored in two ways",
                    shown(a.first_file()), masks.text(a), shown(b.first_file()), masks.text(b)),
        fmt::format("if so, pass --merge {}={}, or --threshold 0 for two classes; if not, pass "
                    "--all-values",
                    masks.word(a), masks.word(b)));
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
    refuse(fmt::format("{} seems to have {} for its objects, but {} has that for its background",
                       shown(usual[0]->pair.mask), masks.text(masks.tallies[1]),
                       shown(swapped[0]->pair.mask)),
           "invert the masks of one kind; or, if they are right, pass --all-values");
  }
}

/// A stray value has a handful of pixels, or only specks, beside a class that has far more.
void refuse_strays(const Masks& masks) {
  const std::int64_t most = std::ranges::max(masks.objects, {}, &Tally::pixels)->pixels;
  for (const Tally* tally : masks.objects) {
    const bool is_handful = tally->pixels <= 16 && tally->uses.size() <= 2;
    const bool is_specks = tally->pixels < 3 * tally->blobs;
    if (!(is_handful || is_specks) || tally->pixels * 20 > most) continue;
    refuse(
        fmt::format("{} has the value {}, which is only {} stray pixel{} in all the masks",
                    shown(tally->first_file()), masks.text(*tally), tally->pixels,
                    tally->pixels == 1 ? "" : "s"),
        fmt::format("pass --ignore={}, or --merge it into a class; if it is one, pass --all-values",
                    masks.word(*tally)));
  }
}

}  // namespace

void refuse_false_classes(const Tallies& tallies, const std::vector<Sample>& samples,
                          const Classes& classes, bool trusts_values) {
  if (tallies.size() == 1) {
    refuse(fmt::format("every mask pixel is {}, so there is only one class to learn",
                       classes.text_of(tallies[0].value)));
  }
  if (const std::size_t most = trusts_values ? unlabelled : usual_most_classes;
      tallies.size() > most)
    refuse_values(tallies[most].first_file(),
                  fmt::format("takes the masks past {} distinct values", most));
  // What is drawn with a name is meant.
  if (trusts_values ||
      std::ranges::all_of(samples, [](const Sample& s) { return s.pair.annotation != nullptr; }))
    return;

  Masks masks = {tallies, samples, classes, 0, {}};
  const auto background = std::ranges::max_element(tallies, {}, [](const Tally& t) {
    return std::tuple(t.uses.size(), t.value == 0, t.pixels);
  });
  for (const Tally& tally : tallies) {
    masks.pixels += tally.pixels;
    if (&tally != &*background) masks.objects.push_back(&tally);
  }
  refuse_soft_edges(masks);
  refuse_strays(masks);
  refuse_object_numbers(masks);
  refuse_several_ways(masks);
  refuse_swapped_values(masks);
}

}  // namespace spool::segment
