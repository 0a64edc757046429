#include "data/false_classes.hpp"

#include <map>
#include <set>

#include "data/mask.hpp"
#include "data/tallies.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

using Kind = vision::MaskFormat::Kind;

/// Soft edges show as bright levels that are almost the same, or as several rare values that form
/// only lines.
void refuse_soft_edges(const Masks& masks) {
  if (masks.classes.format.kind == Kind::palette) return;
  int thin = 0;
  for (std::size_t i = 1; i < masks.tallies.size(); ++i) {
    const Tally& tally = masks.tallies[i];
    const Tally& before = masks.tallies[i - 1];
    if (masks.is_gray() && tally.value < usual_most_classes) continue;
    const bool is_near = masks.is_gray() && tally.value <= 255 && before.value >= tally.value - 2 &&
                         ever_meet(before, tally);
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

/// As vertebrae do, which look alike.
bool keep_their_places(const Masks& masks) {
  return std::ranges::any_of(std::array{0, 1, 2}, [&](int axis) {
    return values_differ_in(masks, [&](const Sample&, const Region& r) { return r.center[axis]; });
  });
}

/// Object numbers are each one blob in a file. They count up to a number that varies from file to
/// file, or are never used again, or are many; and a number says nothing of how its object looks.
void refuse_object_numbers(const Masks& masks) {
  const std::int64_t values = std::ssize(masks.objects);
  std::int64_t uses = 0;
  std::int64_t single = 0;
  std::int64_t blobs = 0;
  std::map<const Sample*, std::int64_t> counts;
  std::int64_t in_order = 0;
  for (std::int64_t i = 0; i < values; ++i) {
    for (const auto& [sample, region] : masks.objects[i]->uses) {
      ++uses;
      blobs += region->blobs;
      single += region->blobs == 1 ? 1 : 0;
      in_order += counts[sample]++ == i ? 1 : 0;
    }
  }
  const std::int64_t files = std::ssize(counts);
  const bool count_up = in_order * 10 >= uses * 9 && uses < values * files;
  std::set<std::int64_t> distinct_counts;
  for (const auto& [sample, count] : counts) distinct_counts.insert(count);
  // Objects that cross are cut into pieces.
  const bool always_count_up = in_order == uses && distinct_counts.size() >= 3 && blobs <= 8 * uses;
  const bool are_whole = single * 10 >= uses * 7;
  const bool are_many =
      values >= 5 ? uses * 2 >= files * 3 || uses == values : uses == values && uses > files;
  // Two values may be a class and a rare one, so the second must be common, and never alone.
  // In a volume they are usually a pair of organs.
  const bool is_volume = masks.samples[0].size.size() == 3;
  const bool are_two =
      !is_volume && values == 2 && in_order == uses && single == uses && uses * 4 >= files * 5;
  if ((values < 3 && !are_two) || !(always_count_up || (are_whole && (count_up || are_many))) ||
      !look_alike(masks) || (is_volume && !count_up && keep_their_places(masks)))
    return;
  refuse(
      fmt::format("the masks seem to number their objects: in {}, as in the others, each value is "
                  "one object, and all look alike",
                  shown(masks.objects.back()->first_file())),
      "for objects against the background, pass --threshold 0; if each value really is a class, "
      "pass --all-values");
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

void refuse_false_classes(const std::vector<Tally>& tallies, const std::vector<Sample>& samples,
                          const Classes& classes, bool trusts_values) {
  if (tallies.size() == 1) {
    refuse(fmt::format("every mask pixel is {}, so there is only one class to learn",
                       classes.text_of(tallies[0].value)),
           "if the pixels that have no data are the background, pass --threshold 0");
  }
  if (const std::size_t most = trusts_values ? unlabelled : usual_most_classes;
      tallies.size() > most)
    refuse_values(tallies[most].first_file(),
                  fmt::format("takes the masks past {} distinct values", most));
  // What is drawn with a name is meant.
  if (trusts_values ||
      std::ranges::all_of(samples, [](const Sample& s) { return s.pair.annotation != nullptr; }))
    return;

  const auto background = std::ranges::max_element(tallies, {}, [](const Tally& t) {
    return std::tuple(t.uses.size(), t.value == 0, t.pixels);
  });
  Masks masks = {tallies, samples, classes, 0, {}};
  for (const Tally& tally : tallies) {
    masks.pixels += tally.pixels;
    if (&tally != &*background) masks.objects.push_back(&tally);
  }
  refuse_soft_edges(masks);
  refuse_strays(masks);
  refuse_object_numbers(masks);
  refuse_mixed_encodings(masks);
}

}  // namespace spool::segment
