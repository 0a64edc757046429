#include "training/sampler.hpp"

#include <atomic>
#include <future>
#include <spool/ops/creation.hpp>

namespace spool::segment {
namespace {

template <class Items, class Weight>
std::vector<double> running_totals(const Items& items, const Weight& weight) {
  std::vector<double> totals;
  totals.reserve(items.size());
  for (const auto& item : items)
    totals.push_back((totals.empty() ? 0 : totals.back()) + weight(item));
  return totals;
}

/// Where one pixel of a patch lies along one axis of its image.
struct Tap {
  std::int64_t before = 0;  ///< The pixels on each side, which stop at the image's edge.
  std::int64_t after = 0;
  std::int64_t nearest = 0;
  float weight = 0;  ///< Of the one after.
  float position = 0;
  bool is_inside = false;
};
using Taps = std::vector<Tap>;

/// `count` pixels, `step` apart. They keep within the image if they can, or else cover it.
Taps taps_along(double center, std::int64_t count, double step, std::int64_t length) {
  const double span = static_cast<double>(count) * step;
  const double slack = static_cast<double>(length) - span;
  const double start =
      std::round(std::clamp(center - (span / 2), std::min(slack, 0.0), std::max(slack, 0.0)));
  const auto within = [&](double at) {
    return std::clamp<std::int64_t>(std::llround(std::floor(at)), 0, length - 1);
  };
  Taps taps;
  for (std::int64_t i = 0; i < count; ++i) {
    const double at = start + ((static_cast<double>(i) + 0.5) * step);
    const double inside = std::clamp(at, 0.5, static_cast<double>(length) - 0.5);
    taps.push_back({within(at - 0.5), within(at + 0.5), within(at),
                    static_cast<float>(at - 0.5 - std::floor(at - 0.5)),
                    position_value(inside, length), at >= 0 && at < static_cast<double>(length)});
  }
  return taps;
}

/// The taps of each axis of a patch, as offsets into a window of its image.
struct Grid {
  Box box;
  std::vector<Taps> axes;
  std::vector<std::size_t> sources;  ///< The image's axis that each one runs along.
};

/// Fills one line of a patch. `corners` are the lines of the window around it, with their weights.
void blend(const std::vector<std::pair<std::int64_t, float>>& corners, const Taps& taps,
           const float* samples, std::int64_t channels, std::int64_t width, float* out) {
  for (const auto& [offset, weight] : corners) {
    for (std::size_t i = 0; weight != 0 && i < taps.size(); ++i) {
      const float* const before = samples + ((offset + taps[i].before) * channels);
      const float* const after = samples + ((offset + taps[i].after) * channels);
      for (std::int64_t c = 0; c < channels; ++c)
        out[(i * width) + c] += weight * (before[c] + (taps[i].weight * (after[c] - before[c])));
    }
  }
}

void resample(const Store::Window& window, const Grid& grid, const Shape& patch, const Input& input,
              float* image, std::uint8_t* labels) {
  const std::int64_t width = input.width();
  const Taps& line = grid.axes.back();
  std::vector<std::pair<std::int64_t, float>> corners;
  Box::whole(patch).for_each_line([&](const Shape& point) {
    corners.assign(1, {0, 1.0F});
    Tap whole = {.is_inside = true};
    for (std::size_t a = 0; a + 1 < patch.size(); ++a) {
      const Tap& tap = grid.axes[a][point[a]];
      for (std::size_t i = corners.size(); i-- > 0;) {
        const auto [offset, weight] = corners[i];
        corners[i] = {offset + tap.before, weight * (1 - tap.weight)};
        corners.emplace_back(offset + tap.after, weight * tap.weight);
      }
      whole.nearest += tap.nearest;
      whole.is_inside = whole.is_inside && tap.is_inside;
    }
    blend(corners, line, window.samples.data(), input.channels, width, image);
    for (const Tap& tap : line)
      *labels++ = whole.is_inside && tap.is_inside ? window.places[whole.nearest + tap.nearest]
                                                   : unlabelled;
    for (std::size_t p = 0; p < input.positions.size(); ++p) {
      const std::size_t a =
          std::ranges::find(grid.sources, input.positions[p]) - grid.sources.begin();
      for (std::size_t i = 0; i < line.size(); ++i)
        image[(i * width) + input.channels + p] =
            grid.axes[a][a + 1 == patch.size() ? i : point[a]].position;
    }
    image += line.size() * width;
  });
}

}  // namespace

Sampler::Sampler(const Dataset& data, const Fingerprint& print, const Plan& plan, Input input)
    : data_(data),
      print_(print),
      settings_(plan.settings),
      patch_(plan.patch()),
      waits_(plan.waits),
      input_(std::move(input)),
      flips_(axes_in(plan.settings.flip, patch_.size())),
      // Each pixel is as likely as any other, unless one huge image would then take every patch.
      images_(running_totals(print.samples,
                             [&](const Sample* s) {
                               return static_cast<double>(
                                   std::min(volume_of(s->size), 16 * volume_of(print.median_size)));
                             })),
      by_rarity_(running_totals(
          print.classes,
          [](const ClassPrint& c) { return c.uses.empty() ? 0 : 1 / std::sqrt(c.share); })),
      by_share_(running_totals(print.classes,
                               [](const ClassPrint& c) { return static_cast<double>(c.pixels); })) {
  for (const ClassPrint& own : print.classes)
    uses_.push_back(
        running_totals(own.uses, [](const auto& use) { return std::sqrt(use.second->pixels); }));
}

Sampler::Place Sampler::choose_place(Random& random) const {
  const bool seeks_rare = random.share() < settings_.rare;
  Place place = {print_.samples[random.weighted(images_)], {}};
  // Where little is labelled, a patch that is placed at random would often have nothing to learn.
  if (!seeks_rare && print_.labelled * 4 > print_.pixels) {
    for (const std::int64_t length : place.sample->size)
      place.center.push_back(random.share() * static_cast<double>(length));
    return place;
  }
  const std::size_t label = random.weighted(seeks_rare ? by_rarity_ : by_share_);
  const auto& [sample, region] = print_.classes[label].uses[random.weighted(uses_[label])];
  place.sample = sample;
  const double reach = 0.35 * static_cast<double>(std::ranges::min(patch_));
  for (const std::int64_t at :
       point_at(region->anchors[random.below(region->anchors.size())], sample->size))
    place.center.push_back(static_cast<double>(at) + (reach * random.signed_share()));
  return place;
}

void Sampler::cut_patch(Random& random, float* image, std::uint8_t* labels) const {
  const auto [sample, center] = choose_place(random);
  const std::size_t axes = patch_.size();
  // Some patches keep their own pixels, since resampling smooths the noise that prediction will
  // see.
  const double step = random.share() < 0.3 ? 1 : std::pow(settings_.zoom, random.signed_share());
  Grid grid = {Box::whole(sample->size), {}, std::vector<std::size_t>(axes)};
  std::iota(grid.sources.begin(), grid.sources.end(), 0);
  std::vector<bool> is_flipped(axes);
  for (const std::int64_t axis : flips_) is_flipped[axis] = random.below(2) == 1;
  // A quarter turn is a swap and one flip, and a half turn is two flips.
  const std::size_t turns = settings_.rotate == "none" ? 0 : random.below(4);
  if (turns % 2 == 1) std::swap(grid.sources[axes - 1], grid.sources[axes - 2]);
  if (turns == 1 || turns == 2) is_flipped[axes - 1].flip();
  if (turns == 2 || turns == 3) is_flipped[axes - 2].flip();

  for (std::size_t a = 0; a < axes; ++a) {
    const std::size_t source = grid.sources[a];
    // Between thick slices, there is no telling what the labels would be.
    const bool is_thick = !waits_.empty() && waits_[source] > 0;
    Taps& taps = grid.axes.emplace_back(
        taps_along(center[source], patch_[a], is_thick ? 1 : step, sample->size[source]));
    grid.box.start[source] = taps.front().before;
    grid.box.size[source] = taps.back().after + 1 - taps.front().before;
    if (is_flipped[source]) std::ranges::reverse(taps);
  }
  for (std::size_t a = 0; a < axes; ++a) {
    const std::size_t source = grid.sources[a];
    Shape along = filled(axes, 0);
    along[source] = 1;
    const std::int64_t stride = offset_of(along, grid.box.size);
    for (Tap& tap : grid.axes[a]) {
      for (std::int64_t* at : {&tap.before, &tap.after, &tap.nearest})
        *at = (*at - grid.box.start[source]) * stride;
    }
  }

  Store::Window window = sample->read(*data_.store, grid.box, sample->scaler);
  const auto gain = static_cast<float>(std::exp(settings_.jitter * random.signed_share()));
  const auto offset = static_cast<float>(1.5 * settings_.jitter * random.signed_share());
  for (float& value : window.samples) value = (value * gain) + offset;
  resample(window, grid, patch_, input_, image, labels);
}

Batch Sampler::batch(std::int64_t step, std::int64_t first, std::int64_t count, Device device,
                     int threads) const {
  const std::int64_t pixels = volume_of(patch_);
  std::vector<float> images(count * pixels * input_.width());
  std::vector<std::uint8_t> labels(count * pixels);
  std::atomic<std::int64_t> next = 0;
  const auto cut = [&] {
    for (std::int64_t i = next++; i < count; i = next++) {
      Random random(settings_.seed, (step << 20) + first + i);
      cut_patch(random, &images[i * pixels * input_.width()], &labels[i * pixels]);
    }
  };
  std::vector<std::future<void>> helpers(std::min<std::int64_t>(threads, count) - 1);
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async, cut);
  cut();
  for (std::future<void>& helper : helpers) helper.get();

  Shape shape = {count};
  Dims order = {0, patch_.size() + 1};
  for (const std::int64_t length : patch_) {
    order.push_back(std::ssize(shape));
    shape.push_back(length);
  }
  const Tensor classes = tensor(std::move(labels), shape).to(device);
  shape.push_back(input_.width());
  return {tensor(std::move(images), shape).to(device).permute(order), classes};
}

}  // namespace spool::segment
