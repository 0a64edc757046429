#include "training/volume_plan.hpp"

#include <algorithm>
#include <cmath>

#include "model/text.hpp"

namespace spool::segment {
namespace {

/// The voxels of a step. Learning needs many steps, so it grows more slowly than the effort.
double step_voxels(double effort) {
  return 1e5 * std::pow(std::clamp(effort / 240, 1.0, 1000.0), 0.6);
}

double in_four_digits(double x) { return std::stod(fmt::format("{:.4g}", x)); }

/// Of the axes that have more than one voxel. `size` has x last.
double finest_side(const Spacing& spacing, const Shape& size) {
  double finest = std::ranges::max(spacing);
  for (std::size_t i = 0; i < 3; ++i) {
    if (size[2 - i] > 1) finest = std::min(finest, spacing[i]);
  }
  return finest;
}

double side_at(const Fingerprint& print, std::size_t axis, double share) {
  std::vector<double> sides(print.samples.size());
  std::ranges::transform(print.samples, sides.begin(),
                         [&](const Sample* s) { return s->spacing[axis]; });
  std::ranges::sort(sides);
  return sides[static_cast<std::size_t>(share * static_cast<double>(sides.size() - 1))];
}

/// In millimetres. A blob that is w wide has (x + y) / w of its voxels at its edges in a slice.
double thinnest_class(const Fingerprint& print) {
  double thinnest = HUGE_VAL;
  for (const ClassPrint& own : print.classes) {
    double total = 0;
    for (const auto& [sample, region] : own.uses) {
      total += (sample->spacing[0] + sample->spacing[1]) * static_cast<double>(region->pixels) /
               static_cast<double>(std::max<std::int64_t>(region->pixels - region->solid, 1));
    }
    if (!own.uses.empty())
      thinnest = std::min(thinnest, total / static_cast<double>(own.uses.size()));
  }
  return thinnest;
}

double mean_voxels_at(const Fingerprint& print, const Spacing& spacing) {
  double total = 0;
  for (const Sample* sample : print.samples)
    total += static_cast<double>(
        volume_of(size_at(sample->size, sample->spacing, spacing, shown(sample->pair.image))));
  return total / static_cast<double>(print.samples.size());
}

/// How often a side can be halved, keeping 4 voxels or more.
std::int64_t halvings_of(std::int64_t side, std::int64_t most) {
  std::int64_t count = 0;
  for (; count < most && side >= 8 && side % 2 == 0; side /= 2) ++count;
  return count;
}

/// The median size, with its longest side in millimetres shrunk until it fits. `units` may be
/// empty.
Shape patch_within(double voxels, const Fingerprint& print, const Spacing& spacing,
                   const std::vector<std::int64_t>& halvings) {
  Shape patch = print.median_size;
  while (static_cast<double>(volume_of(patch)) > voxels) {
    const auto reach = [&](std::size_t a) {
      return patch[a] <= 8 ? 0 : static_cast<double>(patch[a]) * spacing[2 - a];
    };
    std::int64_t& side = patch[std::ranges::max(std::array<std::size_t, 3>{0, 1, 2}, {}, reach)];
    side -= 1 + (side / 64);
  }
  for (std::size_t a = 0; a < 3; ++a) {
    std::int64_t unit = 1;
    while (halvings.empty() ? unit < 16 && patch[a] >= unit * 7
                            : unit < std::int64_t{1} << halvings[a])
      unit *= 2;
    // The finest axes must be long enough to be halved.
    const bool is_fine =
        patch[a] > 1 && spacing[2 - a] < 1.99 * finest_side(spacing, print.median_size);
    patch[a] =
        std::max({(patch[a] + (unit / 2)) / unit * unit, unit, std::int64_t{is_fine ? 8 : 1}});
  }
  return patch;
}

void choose_halvings(Plan& plan, const Choices& given) {
  Settings& set = plan.settings;
  const Shape patch = plan.patch();
  const double finest = finest_side(set.spacing, patch);
  std::int64_t deepest = 0;
  for (std::size_t a = 0; a < 3; ++a) {
    // Until the finest axis has been halved to within twice this one.
    const double coarseness = std::log2(set.spacing[2 - a] / finest * 1.001);
    plan.waits.push_back(
        patch[a] == 1 ? 16 : std::clamp<std::int64_t>(std::llround(std::floor(coarseness)), 0, 16));
    if (plan.waits[a] == 0) deepest = std::max(deepest, halvings_of(patch[a], 8));
  }
  if (deepest < given.depth.value_or(1)) {
    refuse(fmt::format("a patch of {} cannot be halved {} time(s), and keep 4 voxels",
                       size_text(patch), given.depth.value_or(1)),
           "pass a --patch whose sides are multiples of 8, or a lower --depth");
  }
  set.depth =
      given.depth.value_or(std::min<std::int64_t>(deepest, volume_of(patch) > 500'000 ? 5 : 4));
  for (std::size_t a = 0; a < 3; ++a) {
    // However coarse an axis is, the lowest level looks along it.
    if (patch[a] > 1) plan.waits[a] = std::min(plan.waits[a], set.depth);
    plan.halvings.push_back(halvings_of(patch[a], set.depth - plan.waits[a]));
  }
}

}  // namespace

ChosenSpacing choose_spacing(const Fingerprint& print, const Choices& given, const Start& start,
                             double effort) {
  if (print.median_size.size() == 2) {
    if (given.spacing) refuse("--spacing is for volumes, but these are images", "leave it out");
    return {};
  }
  if (given.spacing) {
    if (given.spacing->size() != 1 && given.spacing->size() != 3)
      refuse("--spacing must be one length, or three");
    return {given.spacing->size() == 1 ? Spacing(3, given.spacing->front()) : *given.spacing,
            "given"};
  }
  if (start.earlier) return {start.earlier->input.spacing, "as in the earlier model"};

  ChosenSpacing chosen = {{side_at(print, 0, 0.5), side_at(print, 1, 0.5), side_at(print, 2, 0.5)},
                          "the median of the volumes'"};
  Spacing& spacing = chosen.spacing;
  const double finest = finest_side(spacing, print.median_size);
  for (std::size_t i = 0; i < 3; ++i) {
    if (spacing[i] <= 3 * finest || print.median_size[2 - i] == 1) continue;
    spacing[i] = std::max(side_at(print, i, 0.1), finest);
    chosen.reason = "the median, or for thick slices nearly the thinnest";
  }
  // A patch must show an object among what is around it, and so be a fair part of its volume.
  const double coarsest = std::min(thinnest_class(print) / 8, 8 * finest);
  for (double least = finest * 1.1;
       least <= coarsest && mean_voxels_at(print, spacing) > 8 * step_voxels(effort);
       least *= 1.1) {
    for (double& side : spacing) side = std::max(side, least);
    chosen.reason =
        fmt::format("coarser than the volumes' {:.3g}, so that a patch sees more of one", finest);
  }
  std::ranges::transform(spacing, spacing.begin(), in_four_digits);
  return chosen;
}

void shape_for_volumes(Plan& plan, const Fingerprint& print, const Choices& given,
                       const Start& start, double effort) {
  Settings& set = plan.settings;
  if (!plan.encoder.empty())
    refuse("--encoder is for images, but these are volumes", "leave it out");
  if (given.stride.value_or(1) != 1)
    refuse("volumes have a --stride of 1", "to work more coarsely, pass --spacing");
  set.stride = 1;

  // Where a patch is a small part of its volume, patches differ, and batch norm needs more of them.
  const double voxels = step_voxels(effort);
  const bool is_small_part = static_cast<double>(volume_of(print.median_size)) > 2 * voxels;
  const Shape patch =
      patch_within(voxels * (is_small_part ? 0.4 : 0.6), print, set.spacing, plan.halvings);
  set.patch = given.patch.value_or(std::vector{patch[2], patch[1], patch[0]});
  if (set.patch.size() == 1) set.patch.resize(3, set.patch[0]);
  if (set.patch.size() != 3) refuse("--patch must be one side, or three");
  const double fits = voxels / static_cast<double>(volume_of(set.patch));
  set.batch = given.batch.value_or(std::llround(std::clamp(fits, is_small_part ? 4.0 : 2.0, 16.0)));
  plan.reasons["patch"] =
      fmt::format("as much as the time allows, of volumes of {}", size_text(print.median_size));
  plan.reasons["batch"] = "enough for batch norm, and few enough for many steps";
  if (start.earlier) return;
  choose_halvings(plan, given);
  plan.reasons["depth"] = "the lowest level keeps 4 voxels of a patch or more";
  for (std::size_t a = 0; a < 3; ++a) {
    if (plan.waits[a] > 0 && plan.patch()[a] > 1)
      plan.reasons["depth"] +=
          fmt::format("; {} is coarse, so the first {} level(s) keep to its slices",
                      axis_name(a, 3), plan.waits[a]);
  }
}

}  // namespace spool::segment
