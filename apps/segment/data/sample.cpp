#include "data/sample.hpp"

#include "data/files.hpp"
#include "data/hash.hpp"
#include "data/mask.hpp"
#include "model/reader.hpp"

namespace spool::segment {

bool Sample::is_blank() const {
  return std::ranges::all_of(levels.channels, [](const Level& l) { return l.deviation == 0; });
}

Store::Window Sample::read(const Store& store, const Box& box, const Scaler& by) const {
  Store::Window window = store.read(entry, box, by);
  for (std::uint8_t& place : window.places) place = regions[place].label;
  return window;
}

void take_sample(Sample& sample, const Picture& picture, vision::Mask mask,
                 const DataOptions& options, Store* store) {
  auto [format, regions, places] = regions_of(std::move(mask), sample.pair.mask, options);
  measure_regions(places, picture, regions);
  sample.size = picture.size();
  sample.spacing = picture.spacing();
  sample.channels = picture.channels;
  sample.levels = measure(picture, options.needs_plain_levels);
  sample.picture_hash = hash_of(picture.file.pixels);
  sample.format = std::move(format);
  const std::span<const std::uint8_t> bytes = places.data<std::uint8_t>();
  sample.mask_hash = hash_of({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  sample.regions = std::move(regions);
  if (store != nullptr) sample.entry = store->add(picture, sample.levels, places);
}

void read_sample(Sample& sample, const DataOptions& options, Store* store) {
  {
    Paths files = sample.pair.other_channels;
    files.insert(files.begin(), sample.pair.image);
    const Picture picture =
        PictureReader{options.bands.value_or(Bands::all), options.layouts, options.voxel_size}
            .picture(files);
    release_spare_memory();
    vision::Mask mask = read_mask_of(sample.pair, picture, options);
    release_spare_memory();
    take_sample(sample, picture, std::move(mask), options, store);
  }
  release_spare_memory();
}

}  // namespace spool::segment
