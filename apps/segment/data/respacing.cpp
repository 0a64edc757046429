#include "data/respacing.hpp"

#include <spool/spool.hpp>

#include "model/resampling.hpp"
#include "model/text.hpp"
#include "report/progress.hpp"

namespace spool::segment {
namespace {

/// Leaves out the regions that have no voxel left, and renumbers the rest.
Tensor without_vanished(const Tensor& places, std::vector<Region>& regions) {
  std::vector<bool> is_present(regions.size());
  for (const std::uint8_t place : places.data<std::uint8_t>()) is_present[place] = true;
  std::vector<Region> kept;
  std::vector<std::uint8_t> numbers(regions.size());
  for (std::size_t i = 0; i < regions.size(); ++i) {
    numbers[i] = static_cast<std::uint8_t>(kept.size());
    const Region& old = regions[i];
    if (is_present[i]) kept.push_back({old.value, old.is_ignored, old.is_no_data, old.label});
  }
  regions = std::move(kept);
  return build<std::uint8_t>(places.shape(), [&](std::span<std::uint8_t> out) {
    std::ranges::transform(places.data<std::uint8_t>(), out.begin(),
                           [&](std::uint8_t place) { return numbers[place]; });
  });
}

void resize(Sample& sample, const Shape& size, const Dataset& data) {
  // Around their medians, floats keep the digits that matter.
  sample.scaler = {{}, false};
  for (std::int64_t c = 0; c < sample.channels.count; ++c) {
    const double median = sample.levels.channels[c].median;
    sample.scaler.channels.push_back({c, median, 1, median});
  }
  const Tensor voxels = resampled(data.source(sample), size).read(Box::whole(size));
  const Tensor old =
      tensor(data.store->read(sample.entry, Box::whole(sample.size), {}).places, sample.size);
  const Tensor places = without_vanished(Resampling(sample.size, size).vote(old), sample.regions);
  Picture picture({.pixels = voxels.permute({3, 0, 1, 2})}, Bands::all);
  // Three channels may differ only by their medians.
  if (picture.channels.was_triple) picture.file.pixels = voxels.permute({3, 0, 1, 2}).contiguous();
  picture.channels = sample.channels;
  measure_regions(places, picture, sample.regions);
  sample.entry = data.store->add(picture, sample.levels, places);
  for (const Scaler::Channel& channel : sample.scaler.channels) {
    sample.entry.bases[channel.source] += channel.center;
    for (Region& region : sample.regions) region.means[channel.source] += channel.center;
  }
  sample.resampled_from = volume_of(sample.size);
  sample.size = size;
}

}  // namespace

Dataset respaced(const Dataset& data, const Spacing& spacing) {
  Dataset working = data;
  std::vector<bool> is_learned(data.classes.count());
  Progress progress("resampling", std::ssize(working.samples));
  for (Sample& sample : working.samples) {
    const Shape size = size_at(sample.size, sample.spacing, spacing, shown(sample.pair.image));
    if (size != sample.size) resize(sample, size, data);
    sample.spacing = spacing;
    for (const Region& region : sample.regions) {
      if (!sample.is_held_out && region.label != unlabelled) is_learned[region.label] = true;
    }
    release_spare_memory();
    progress.advance();
  }
  const auto lost = std::ranges::find(is_learned, false);
  if (!spacing.empty() && lost != is_learned.end()) {
    refuse(fmt::format("at a spacing of {}, class {} has no voxels left", spacing_text(spacing),
                       shown(data.classes.name(lost - is_learned.begin()))),
           "pass a finer --spacing, or --ignore its value");
  }
  return working;
}

}  // namespace spool::segment
