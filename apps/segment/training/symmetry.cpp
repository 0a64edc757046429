// Two kinds of evidence speak against a flip. Over whole images, a class keeps to one side. And
// nearby, the rays from a class's pixels meet other things than their mirror images do.

#include "training/symmetry.hpp"

#include <array>
#include <bitset>
#include <map>

#include "model/text.hpp"

namespace spool::segment {
namespace {

/// In a volume they are shorter, since all that is around a point is read.
std::int64_t ray_length(std::size_t axes) { return axes == 2 ? 48 : 16; }
constexpr std::size_t most_images = 64;  ///< For each class.
constexpr std::size_t most_points = 400;

/// Votes for one way or the other, image by image.
class Votes {
 public:
  void add(double difference, double margin) {
    const int vote = difference > margin ? 1 : (difference < -margin ? -1 : 0);
    net_ += vote;
    cast_ += std::abs(vote);
    own_ += vote;
    ++asked_;
  }

  void end_image() {
    squares_ += own_ * own_;
    own_ = 0;
    ++images_;
  }

  /// Whether one way has a lead of `lead` of all that were asked, has `ratio` times the votes of
  /// the other, and has so in too many images for chance.
  [[nodiscard]] bool are_lopsided(double lead, double ratio) const {
    const double net = std::abs(net_);
    return net > 0 && net >= lead * asked_ && cast_ + net >= ratio * (cast_ - net) &&
           net >= std::min(3.0, 0.85 * std::sqrt(images_)) * std::sqrt(squares_);
  }

  [[nodiscard]] double images() const { return images_; }

 private:
  double net_ = 0;
  double cast_ = 0;
  double asked_ = 0;
  double own_ = 0;
  double squares_ = 0;
  double images_ = 0;
};

/// What a ray from a pixel meets.
struct Ray {
  double run = 0;  ///< How far it goes within the pixel's own class.
  double darkest = 1;
  double brightest = 0;  ///< Both are of other classes' pixels.
  std::bitset<256> labels;
};

/// A square around one pixel of a class.
struct Surroundings {
  Surroundings(const Dataset& data, const Sample& sample, std::int64_t anchor)
      : center(point_at(anchor, sample.size)),
        box(Box{center, filled(center.size(), 1)}
                .grown(ray_length(center.size()))
                .within(Box::whole(sample.size))),
        window(sample.read(*data.store, box, Scaler::for_display(sample.channels, sample.levels))) {
  }

  [[nodiscard]] std::int64_t room(const Shape& direction) const {
    std::int64_t steps = ray_length(center.size());
    for (std::size_t a = 0; a < center.size(); ++a) {
      if (direction[a] < 0) steps = std::min(steps, center[a] - box.start[a]);
      if (direction[a] > 0) steps = std::min(steps, box.start[a] + box.size[a] - 1 - center[a]);
    }
    return steps;
  }

  [[nodiscard]] Ray cast(const Shape& direction, std::int64_t steps) const {
    const std::int64_t stride = offset_of(direction, box.size);
    std::int64_t at = box.offset(center);
    const std::uint8_t own = window.places[at];
    Ray ray;
    for (std::int64_t i = 0; i < steps; ++i) {
      at += stride;
      if (window.places[at] == own) {
        ray.run += ray.labels.none() ? 1 : 0;
        continue;
      }
      const double light = std::reduce(&window.samples[3 * at], &window.samples[3 * at] + 3) / 3;
      ray.labels.set(window.places[at]);
      ray.darkest = std::min(ray.darkest, light);
      ray.brightest = std::max(ray.brightest, light);
    }
    return ray;
  }

  Shape center;
  Box box;
  Store::Window window;
};

/// A direction and its image under a change: the flip of that axis, or past the axes, a turn.
struct Comparison {
  std::size_t change;
  Shape from;
  Shape to;
  std::vector<Votes> votes;  ///< For each class that may be met, and then the three measures.

  void add(const Surroundings& around) {
    const std::int64_t steps = std::min(around.room(from), around.room(to));
    const Ray a = around.cast(from, steps);
    const Ray b = around.cast(to, steps);
    const std::size_t classes = votes.size() - 3;
    for (std::size_t k = 0; k < classes; ++k)
      votes[k].add((a.labels[k] ? 1 : 0) - (b.labels[k] ? 1 : 0), 0);
    const bool both_left = a.labels.any() && b.labels.any();
    votes[classes].add(std::log((a.run + 1) / (b.run + 1)), 0.3);
    votes[classes + 1].add(both_left ? a.darkest - b.darkest : 0, 0.3);
    votes[classes + 2].add(both_left ? a.brightest - b.brightest : 0, 0.3);
  }
};

std::vector<Comparison> comparisons(std::size_t axes, std::size_t classes) {
  std::vector<Comparison> all;
  const Shape three = filled(axes, 3);
  for (std::int64_t i = 0; i < volume_of(three); ++i) {
    Shape from = point_at(i, three);
    for (std::int64_t& step : from) --step;
    for (std::size_t change = 0; change <= axes; ++change) {
      Shape to = from;
      if (change < axes) to[change] = -to[change];
      if (change == axes) std::swap(to[-1], to[-2]);
      if (std::ranges::lexicographical_compare(from, to))
        all.push_back({change, from, to, std::vector<Votes>(classes + 3)});
    }
  }
  return all;
}

/// The changes that would alter what lies around a class.
std::vector<std::size_t> changes_seen_by(const ClassPrint& own, const Dataset& data) {
  std::vector<Comparison> all = comparisons(own.uses[0].first->size.size(), data.classes.count());
  const std::size_t images = std::min(own.uses.size(), most_images);
  for (std::size_t i = 0; i < images; ++i) {
    const auto& [sample, region] = own.uses[i * own.uses.size() / images];
    const std::size_t anchors = region->anchors.size();
    const std::size_t points = std::min(anchors, most_points / images);
    for (std::size_t p = 0; p < points; ++p) {
      const Surroundings around(data, *sample,
                                region->anchors[((2 * p) + 1) * anchors / (2 * points)]);
      for (Comparison& comparison : all) comparison.add(around);
    }
    for (Comparison& comparison : all) std::ranges::for_each(comparison.votes, &Votes::end_image);
  }
  std::vector<std::size_t> changes;
  for (const Comparison& comparison : all) {
    if (std::ranges::any_of(comparison.votes,
                            [](const Votes& v) { return v.are_lopsided(0.33, 3); }))
      changes.push_back(comparison.change);
  }
  return changes;
}

/// Why the classes are ordered along an axis, or nothing if they are not.
std::string order_along(std::size_t axis, const Fingerprint& print, const Classes& classes,
                        bool compares_classes = true) {
  std::map<std::pair<int, int>, Votes> pairs;  // A class with itself stands for the image's middle.
  const auto are_two_objects = [&](std::size_t a, std::size_t b) {
    return compares_classes && a < b && a != print.background && b != print.background;
  };
  for (const Sample* sample : print.samples) {
    for (const Region& a : sample->regions) {
      for (const Region& b : sample->regions) {
        if (b.label == unlabelled || !(&a == &b || are_two_objects(a.label, b.label))) continue;
        Votes& votes = pairs[{a.label, b.label}];
        votes.add(a.center[axis] - (&a == &b ? 0.5 : b.center[axis]), &a == &b ? 0.06 : 0.02);
        votes.end_image();
      }
    }
  }
  for (const auto& [pair, votes] : pairs) {
    // In a large set, a few images that agree are chance.
    const double enough = std::clamp(static_cast<double>(print.samples.size()) / 4, 4.0, 12.0);
    if (votes.images() < enough || !votes.are_lopsided(0.8, 19)) continue;
    return fmt::format("class {} keeps to one side{}", shown(classes.name(pair.first)),
                       pair.first == pair.second ? "" : " of " + shown(classes.name(pair.second)));
  }
  return "";
}

/// Whether any two classes of objects are in the same volumes, and lie apart more along y or z than
/// along x. Then they are no left and right of one organ.
bool are_stacked(const Fingerprint& print) {
  std::map<std::pair<int, int>, std::array<double, 3>> offsets;
  for (const Sample* sample : print.samples) {
    for (const Region& a : sample->regions) {
      for (const Region& b : sample->regions) {
        if (a.label >= b.label || b.label == unlabelled || a.label == print.background ||
            b.label == print.background)
          continue;
        for (std::size_t axis = 0; axis < 3; ++axis)
          offsets[{a.label, b.label}].at(axis) += (a.center[axis] - b.center[axis]) *
                                                  static_cast<double>(sample->size[axis]) *
                                                  sample->spacing[2 - axis];
      }
    }
  }
  const std::size_t objects = print.classes.size() - 1;
  return !offsets.empty() && offsets.size() == objects * (objects - 1) / 2 &&
         std::ranges::all_of(offsets, [](const auto& entry) {
           const auto& [z, y, x] = entry.second;
           return std::hypot(z, y) > 2 * std::abs(x);
         });
}

}  // namespace

Symmetry::Symmetry(const Dataset& data, const Fingerprint& print) {
  const std::size_t axes = print.median_size.size();
  reasons.resize(axes + 1);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    reasons[axis] = order_along(axis, print, data.classes);
    if (!reasons[axis].empty()) ordered.push_back(static_cast<std::int64_t>(axis));
  }
  for (std::size_t k = 0; k < print.classes.size(); ++k) {
    if (k == print.background || print.classes[k].uses.empty()) continue;
    for (const std::size_t change : changes_seen_by(print.classes[k], data)) {
      if (reasons[change].empty())
        reasons[change] = fmt::format("class {} has a direction", shown(data.classes.name(k)));
    }
  }
  // A body is nearly its own mirror image, so a flip from left to right gives one more body to
  // learn from, unless it is the side that names a class.
  const std::optional<Layouts>& layouts = data.options.layouts;
  if (layouts && layouts->have_orientation && !ordered.empty() && ordered[0] < 2 &&
      are_stacked(print))
    reasons[2] = order_along(2, print, data.classes, false);
  if (const Spacing& spacing = print.samples[0]->spacing;
      axes == 3 && std::abs(std::log(spacing[0] / spacing[1])) > 0.1)
    reasons[axes] = "x and y differ in spacing";
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (reasons[axis].empty()) flips.push_back(static_cast<std::int64_t>(axis));
  }
  turns = reasons[axes].empty() && reasons[axes - 1].empty() && reasons[axes - 2].empty();
}

}  // namespace spool::segment
