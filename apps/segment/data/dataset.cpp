#include "data/dataset.hpp"

#include <fmt/ranges.h>
#include <spool/error.hpp>
#include <spool/ops/creation.hpp>

#include "data/census.hpp"
#include "data/dataset_json.hpp"
#include "data/files.hpp"
#include "data/hash.hpp"
#include "data/labels.hpp"
#include "model/reader.hpp"
#include "model/text.hpp"
#include "report/progress.hpp"

namespace spool::segment {
namespace {

/// `affixes` gets the channels that the files turn out to have.
void add_pairs(std::vector<Sample>& samples, const std::string& images, const std::string& masks,
               Affixes& affixes, bool held_out, std::size_t most_names) {
  const Pairing pairing = pair_files(images, masks, affixes);
  if (!pairing.inferred.empty())
    fmt::print("The files in {} are paired as by {}\n", shown(images), shown(pairing.inferred));
  if (pairing.channels.size() > 1 && affixes.channels.empty())
    fmt::print("The files in {} are channels, as by --channel-files={}\n", shown(images),
               fmt::join(pairing.channels, ","));
  if (!held_out) affixes.channels = pairing.channels;
  pairing.warn(most_names);
  for (const Pair& pair : pairing.pairs) samples.push_back({pair, held_out});
}

/// `options`, with the model's own rules for what they leave open.
DataOptions as_trained(DataOptions options, const std::vector<Sample>& samples,
                       const Description& model) {
  options.bands = model.input.bands;
  options.layouts = model.input.layouts;
  require_trained_order(model.input, options.images, options.affixes.channels);
  for (const auto& [value, name] : options.declared) {
    const std::size_t same =
        std::ranges::find(model.classes.names, name) - model.classes.names.begin();
    if (name.empty() || same == model.classes.names.size() || model.classes.values[same] == value ||
        !options.rules.merge.empty())
      continue;
    refuse(fmt::format("dataset.json gives {} the value {}, but the model gives it {}", shown(name),
                       value, model.classes.values[same]),
           "pass --merge with each of its values and the model's, as in --merge 1=2 2=1");
  }
  options.needs_plain_levels = model.input.scaling == Scaling::plain;
  options.rules.labels = model.rules.labels;
  if (!options.rules.threshold) options.rules.threshold = model.rules.threshold;
  if (options.rules.alpha.empty()) options.rules.alpha = model.rules.alpha;
  options = with_label_values(options, samples, &model.classes);
  // Only now, since the model's words are values already, and a label may look like one.
  std::ranges::copy(model.rules.ignore, std::back_inserter(options.rules.ignore));
  std::ranges::copy(model.rules.merge, std::back_inserter(options.rules.merge));
  return options;
}

}  // namespace

std::vector<const Sample*> Dataset::side(bool held_out) const {
  std::vector<const Sample*> found;
  for (const Sample& sample : samples) {
    if (sample.is_held_out == held_out) found.push_back(&sample);
  }
  return found;
}

void Dataset::scale_for(const Input& input) {
  for (Sample& sample : samples)
    sample.scaler = input.scaler_for(sample.channels, sample.levels, shown(sample.pair.image));
}

Source Dataset::source(const Sample& sample) const {
  return {sample.size, [this, &sample](const Box& box) {
            Shape shape = box.size;
            shape.push_back(std::ssize(sample.scaler.channels));
            return tensor(store->read(sample.entry, box, sample.scaler).samples, shape);
          }};
}

std::uint64_t Dataset::hash() const {
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i < classes.values.size(); ++i)
    hash = hash_of(fmt::format("{} {}", classes.values[i], classes.name(i)), hash);
  for (const Sample& sample : samples) {
    std::string text =
        fmt::format("{} {} {}", sample.is_held_out, sample.picture_hash, sample.mask_hash);
    for (const Region& region : sample.regions) text += fmt::format(" {}", region.label);
    for (const double side : sample.spacing) text += fmt::format(" {:.4g}", side);
    hash = hash_of(text, hash);
  }
  return hash;
}

std::vector<Sample> find_samples(DataOptions& options, std::size_t needed, std::size_t most_names) {
  std::vector<Sample> samples;
  add_pairs(samples, options.images, options.masks, options.affixes, false, most_names);
  if (options.val_images.empty()) {
    if (samples.size() >= needed) return samples;
    refuse("found 1 pair of an image and a mask, but need 2: one to train on and one to hold out");
  }
  std::vector<Sample> held_out;
  add_pairs(held_out, options.val_images, options.val_masks, options.affixes, true, most_names);
  if (is_within(options.val_images, options.images)) {
    std::erase_if(samples, [&](const Sample& sample) {
      return is_within(sample.pair.image.parent_path(), options.val_images);
    });
  }
  if (samples.empty()) refuse("every image of --images is among the --val-images");
  samples.insert(samples.end(), held_out.begin(), held_out.end());
  return samples;
}

std::optional<Layouts> survey_layouts(const std::vector<Sample>& samples,
                                      const DataOptions& options) {
  const auto is_volume = [](const Sample& sample) { return vision::is_volume(sample.pair.image); };
  if (2 * std::ranges::count_if(samples, is_volume) <= std::ssize(samples)) return std::nullopt;
  Layouts layouts;
  bool uses_given = options.voxel_size.empty();
  for (const Sample& sample : samples) {
    try {
      const Layout own = PictureReader{.voxel_size = options.voxel_size}.stated(
          vision::read_volume_grid(sample.pair.image), sample.pair.image);
      layouts.add(own);
      uses_given = uses_given || own.spacing == options.voxel_size;
    } catch (const FileError&) {
      continue;  // It is refused in its turn, when it is read.
    }
  }
  if (!uses_given)
    refuse("every volume gives its own spacing, so --voxel-size would not be used",
           "leave it out, or correct the files");
  return layouts;
}

Input common_input(const std::vector<Sample>& samples, const DataOptions& options) {
  const Sample& widest =
      *std::ranges::max_element(samples, {}, [](const Sample& s) { return s.channels.count; });
  Input input = {.bands = options.bands.value_or(Bands::all),
                 .channels = widest.channels.count,
                 .is_color = widest.channels.count >= 3,
                 .takes_gray = false,
                 .bits = widest.channels.bits,
                 .channel_files = options.affixes.channels,
                 .channel_names = options.modalities,
                 .layouts = options.layouts};
  // Three modalities are no colours, for which one could stand in.
  const bool may_take_gray =
      widest.channels.is_color || (!options.layouts && input.channel_files.empty());
  if (options.layouts && !options.modalities.empty() &&
      std::ssize(options.modalities) != input.channels && !widest.channels.was_triple) {
    refuse(fmt::format("dataset.json names {} channel(s), but {} has {}", options.modalities.size(),
                       shown(widest.pair.image), input.channels));
  }
  for (const Sample& sample : samples) {
    const Channels& own = sample.channels;
    if (own.count == input.channels) {
      input.is_color = input.is_color && own.is_color;
    } else if (own.count == 1 && input.channels == 3 && (may_take_gray || own.was_triple)) {
      input.takes_gray = input.takes_gray || !own.was_triple;
    } else {
      refuse(fmt::format("{} has {} channels, but {} has {}", shown(widest.pair.image),
                         input.channels, shown(sample.pair.image), own.count),
             input.channels <= 4
                 ? "give all images the same channels, or pass --bands visible to use "
                   "only their grey or RGB"
                 : "give all images the same channels");
    }
  }
  const auto dropped =
      std::ranges::find_if(samples, [](const Sample& s) { return s.channels.dropped_alpha; });
  if (dropped != samples.end() && !options.bands) {
    fmt::print(
        "{} calls a channel alpha, so that is not used. If it is data, pass --bands with-alpha.\n",
        shown(dropped->pair.image));
  }
  return input;
}

Dataset read_dataset(const DataOptions& given, const Description* model) {
  const Classes* const known = model != nullptr ? &model->classes : nullptr;
  DataOptions options = with_dataset_json(given);
  if (model != nullptr && options.affixes.channels.empty() &&
      options.affixes.image_suffix.empty()) {
    options.affixes.channels = model->input.channel_files;
    options.affixes.may_lack_channels = true;
  }
  Dataset data = {find_samples(options, known != nullptr ? 1 : 2, 3)};
  if (model == nullptr) options.layouts = survey_layouts(data.samples, options);
  options = model != nullptr ? as_trained(options, data.samples, *model)
                             : with_label_values(options, data.samples, nullptr);
  data.options = options;
  data.store = std::make_shared<Store>(options.cache);
  {
    Progress progress("reading", std::ssize(data.samples));
    for (Sample& sample : data.samples) {
      read_sample(sample, options, data.store.get());
      progress.advance();
    }
  }
  Census census(data.samples, options, known);
  data.classes = census.settle();
  if (known == nullptr) census.print();
  return data;
}

}  // namespace spool::segment
