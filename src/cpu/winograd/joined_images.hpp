#pragma once

#include <algorithm>
#include <vector>

#include "core/deferred_cat.hpp"
#include "cpu/windows/image.hpp"
#include "cpu/winograd/winograd_planes.hpp"

namespace spool::cpu::winograd {

/// A range of tiles or of channels.
struct Span {
  std::int64_t begin;
  std::int64_t count;
};

/// A batch of images, or all the slices of a batch of volumes. Their channels may lie in several
/// tensors, if those are still to be joined by a `cat`.
template <class T>
class JoinedImages {
 public:
  explicit JoinedImages(const Tensor& t)
      : samples(t.shape()[0]),
        depth(t.dim() == 5 ? t.shape()[2] : 1),
        channels(t.shape()[1]),
        height(t.shape()[-2]),
        width(t.shape()[-1]),
        tensors_(parts_of(t)) {
    const auto fills_slabs = [](const Tensor& part) { return part.shape()[1] % slab_width == 0; };
    if (tensors_.empty() || !std::all_of(tensors_.begin(), tensors_.end() - 1, fills_slabs))
      tensors_ = {t};
    for (Tensor& part : tensors_) {
      part = as_slices(part, stored_type(t.dtype()));
      if (t.dtype() == DType::bfloat16) {
        narrow_parts_.emplace_back(part);
      } else {
        parts_.emplace_back(part);
      }
    }
  }

  /// Calls `visit(images, own, before)` for each part that has some of `wanted`. `own` are those
  /// channels as the part numbers them, and `before` of the wanted ones are in earlier parts.
  void for_each_part(Span wanted, const auto& visit) const {
    const auto visit_all = [&](const auto& parts) {
      for (std::int64_t first = 0; const auto& part : parts) {
        const std::int64_t begin = std::max(wanted.begin, first);
        const std::int64_t end = std::min(wanted.begin + wanted.count, first + part.channels);
        if (begin < end) visit(part, Span{begin - first, end - begin}, begin - wanted.begin);
        first += part.channels;
      }
    };
    visit_all(parts_);
    if constexpr (std::is_same_v<T, float>) visit_all(narrow_parts_);
  }

  std::int64_t samples, depth, channels, height, width;

 private:
  std::vector<Tensor> tensors_;
  std::vector<Images<T>> parts_;
  std::vector<Images<BFloat16>> narrow_parts_;  ///< In place of those.
};

}  // namespace spool::cpu::winograd
