#include "training/validation.hpp"

#include <set>
#include <spool/ops/creation.hpp>
#include <spool/ops/reduction.hpp>

#include "report/scores.hpp"
#include "training/random.hpp"

namespace spool::segment {
namespace {

Tiling validation_parts(const Shape& size) {
  if (size.size() == 2) return {size, filled(2, 512)};
  return {size, parts_of(Box::whole(size), 1 << 19).front().size};
}

}  // namespace

void Validator::add(const Sample& sample, std::int64_t anchor) {
  const Tiling tiles = validation_parts(sample.size);
  const Box box = tiles[offset_of(tiles.place_of(point_at(anchor, sample.size)), tiles.counts)];
  const auto is_same = [&](const auto& part) {
    return part.first == &sample && part.second.start == box.start;
  };
  if (std::ranges::any_of(parts_, is_same)) return;
  parts_.emplace_back(&sample, box);
  pixels_ += volume_of(box.size);
}

Validator::Validator(const Dataset& data, std::int64_t most_pixels) : data_(data) {
  std::vector<std::pair<const Sample*, Box>> all;
  std::set<std::uint8_t> seen = {unlabelled};
  for (const Sample* sample : data.side(true)) {
    for (const Region& region : sample->regions) {
      if (seen.insert(region.label).second) add(*sample, region.anchors[region.anchors.size() / 2]);
    }
    const Tiling tiles = validation_parts(sample->size);
    for (std::int64_t t = 0; t < tiles.count(); ++t) all.emplace_back(sample, tiles[t]);
  }
  Random random(0, 0);
  for (std::size_t left = all.size(); left > 0 && pixels_ < most_pixels; --left) {
    std::swap(all[random.below(left)], all[left - 1]);
    const auto& [sample, box] = all[left - 1];
    add(*sample, offset_of(box.start, sample->size));
  }
}

double Validator::mean_iou(const Model& model) const {
  Scores scores(model.classes.count());
  for (const auto& [sample, box] : parts_) {
    const Tensor logits = logits_of(model, data_.source(*sample), box);
    scores.add("", argmax(logits, 0).to(DType::uint8).to(Device::cpu()),
               tensor(sample->read(*data_.store, box, {}).places, box.size));
  }
  return mean_of(scores.iou()).value_or(0);
}

}  // namespace spool::segment
