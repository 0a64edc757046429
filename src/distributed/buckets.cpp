#include "distributed/buckets.hpp"

#include <algorithm>

#include "spool/ops/rearrange.hpp"

namespace spool::detail {

Buckets::Buckets(const Tensors& tensors, std::int64_t bytes) {
  struct Filling {
    Tensors parts;
    std::int64_t count = 0;
  };
  std::vector<Filling> buckets;
  for (const Tensor& t : tensors) {
    const std::int64_t room = bytes / static_cast<std::int64_t>(element_size(t.dtype()));
    auto bucket = std::ranges::find_if(buckets, [&](const Filling& b) {
      const Tensor& model = b.parts.front();
      return model.dtype() == t.dtype() && model.device() == t.device() &&
             b.count + t.numel() <= room;
    });
    if (bucket == buckets.end()) bucket = buckets.emplace(buckets.end());
    places_.push_back({static_cast<std::size_t>(bucket - buckets.begin()), bucket->count,
                       bucket->count + t.numel(), t.shape()});
    bucket->parts.push_back(t.reshape({t.numel()}));
    bucket->count += t.numel();
  }
  for (const Filling& bucket : buckets) flat.push_back(cat(bucket.parts));
}

Tensor Buckets::part(std::size_t i) const {
  const Place& place = places_[i];
  return flat[place.bucket].slice(0, place.start, place.end).reshape(place.shape);
}

}  // namespace spool::detail
