#include "model/geometry.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <spool/spool.hpp>

#include "model/text.hpp"

namespace spool::segment {
namespace {

/// Each standard axis' own direction, and then the opposite ones.
constexpr std::string_view directions = "RASLPI";

/// The match of stored axes to standard ones along which they run most nearly.
std::string orientation_of(const vision::VolumeGrid& grid) {
  std::array<std::size_t, 3> rows = {0, 1, 2};
  std::string best;
  double most = 0;
  if (!(std::ranges::min(grid.spacing()) > 0))
    refuse("the volume's affine has an axis of no length");
  for (bool has_more = true; has_more; has_more = std::ranges::next_permutation(rows).found) {
    double total = 0;
    std::string letters;
    for (std::size_t i = 0; i < 3; ++i) {
      const double cosine = grid.affine.at(rows.at(i)).at(i) / grid.spacing().at(i);
      total += cosine * cosine;
      letters += directions[rows.at(i) + (cosine < 0 ? 3 : 0)];
    }
    if (total > most) best = letters;
    most = std::max(most, total);
  }
  return best;
}

bool are_near(const Spacing& a, const Spacing& b, double tolerance) {
  return std::ranges::equal(a, b,
                            [&](double x, double y) { return std::abs((x / y) - 1) < tolerance; });
}

/// A grid with its axes in the order that `from` and `to` say.
vision::VolumeGrid regridded(const vision::VolumeGrid& grid, const std::string& from,
                             const std::string& to) {
  vision::VolumeGrid turned = grid;
  for (std::size_t i = 0; i < 3; ++i) {
    const std::size_t own = std::ranges::find(from, axis_of(to[i]), axis_of) - from.begin();
    const auto last = static_cast<double>(grid.size[2 - own] - 1);
    turned.size[2 - i] = grid.size[2 - own];
    for (std::size_t row = 0; row < 3; ++row) {
      const double step = grid.affine.at(row).at(own);
      turned.affine.at(row).at(i) = from[own] == to[i] ? step : -step;
      if (from[own] != to[i]) turned.affine.at(row)[3] += last * step;
    }
  }
  return turned;
}

/// The most that a voxel's place differs along a standard axis, or a little more.
double greatest_shift(const vision::VolumeGrid& a, const vision::VolumeGrid& b, double scale_of_b) {
  double greatest = 0;
  for (std::size_t row = 0; row < 3; ++row) {
    double shift = 0;
    for (std::size_t i = 0; i < 4; ++i) {
      shift += std::abs(a.affine.at(row).at(i) - (b.affine.at(row).at(i) * scale_of_b)) *
               (i < 3 ? static_cast<double>(a.size[2 - i] - 1) : 1);
    }
    greatest = std::max(greatest, shift);
  }
  return greatest;
}

std::string affine_text(const vision::VolumeGrid& grid) {
  const auto& [a, b, c] = grid.affine;
  return fmt::format("the affine [{:.6g}; {:.6g}; {:.6g}]", fmt::join(a, " "), fmt::join(b, " "),
                     fmt::join(c, " "));
}

template <class T>
Tensor copied(const Tensor& from, const Shape& shape, const Shape& steps, std::int64_t first) {
  const std::span<const T> all = from.data<T>();
  const std::int64_t voxels = shape[-1] * shape[-2] * shape[-3];
  // In blocks, since one side or the other is read across its lines.
  const Tiling blocks({shape[-3], shape[-2], shape[-1]}, filled(3, 32));
  return build<T>(shape, [&](std::span<T> out) {
    for (std::int64_t plane = 0; plane < std::ssize(all); plane += voxels) {
      for (std::int64_t b = 0; b < blocks.count(); ++b) {
        const Box block = blocks[b];
        block.for_each_line([&, length = block.size[2], step = steps[2]](const Shape& point) {
          const T* const line =
              &all[plane + std::inner_product(point.begin(), point.end(), steps.begin(), first)];
          T* const to = &out[plane + offset_of(point, blocks.size)];
          for (std::int64_t x = 0; x < length; ++x) to[x] = line[x * step];
        });
      }
    }
  });
}

}  // namespace

std::size_t axis_of(char direction) { return directions.find(direction) % 3; }

Layout Layout::of(const vision::VolumeGrid& grid) {
  Layout layout = {grid.has_orientation ? orientation_of(grid) : ""};
  for (const double side : grid.spacing()) {
    if (grid.has_spacing) layout.spacing.push_back(side * grid.unit.value_or(1));
  }
  return layout;
}

Spacing Layout::standard_spacing() const {
  Spacing standard(3);
  for (std::size_t i = 0; i < 3; ++i) standard[axis_of(orientation[i])] = spacing[i];
  return standard;
}

void Layouts::add(const Layout& layout) {
  if (!layout.orientation.empty()) {
    if (!std::exchange(have_orientation, true)) usual.orientation = layout.orientation;
    if (usual.orientation != layout.orientation) usual.orientation.clear();
  }
  if (!layout.spacing.empty()) {
    if (!std::exchange(have_spacing, true)) usual.spacing = layout.spacing;
    if (!are_near(usual.spacing, layout.spacing, 0.01)) usual.spacing.clear();
  }
}

Layout Layouts::completed(Layout own, const std::string& name) const {
  if (own.orientation.empty()) own.orientation = usual.orientation;
  if (own.spacing.empty()) own.spacing = usual.spacing;
  if (!have_orientation) own.orientation = standard_orientation;
  if (!have_spacing) own.spacing = {1, 1, 1};
  if (own.orientation.empty()) {
    refuse(name + " does not say which way its axes point, and the training volumes differ in that",
           "save it as a NIfTI or a NRRD with its affine");
  }
  if (own.spacing.empty()) {
    refuse(name + " does not say how large its voxels are, and the training volumes differ in that",
           "save it with its spacing, or pass --voxel-size X,Y,Z in millimetres");
  }
  return own;
}

bool is_orientation(const std::string& text) {
  return text.find_first_not_of(directions) == std::string::npos &&
         std::ranges::is_permutation(text, std::string(standard_orientation), {}, axis_of, axis_of);
}

// One pass, where a flip of a permuted tensor would hold two copies.
Tensor reoriented(const Tensor& voxels, const std::string& from, const std::string& to) {
  if (from == to) return voxels;
  const Tensor stored = voxels.contiguous();
  Shape shape = stored.shape();
  const Shape strides = {1, shape[-1], shape[-1] * shape[-2]};
  Shape steps = filled(3, 0);
  std::int64_t first = 0;
  for (std::int64_t i = 0; i < 3; ++i) {
    const std::int64_t own = std::ranges::find(from, axis_of(to[i]), axis_of) - from.begin();
    shape[-1 - i] = stored.size(-1 - own);
    steps[2 - i] = from[own] == to[i] ? strides[own] : -strides[own];
    if (from[own] != to[i]) first += (shape[-1 - i] - 1) * strides[own];
  }
  switch (stored.dtype()) {
    case DType::boolean: return copied<bool>(stored, shape, steps, first);
    case DType::uint8: return copied<std::uint8_t>(stored, shape, steps, first);
    case DType::int32: return copied<std::int32_t>(stored, shape, steps, first);
    case DType::int64: return copied<std::int64_t>(stored, shape, steps, first);
    case DType::float64: return copied<double>(stored, shape, steps, first);
    default: return copied<float>(stored.to(DType::float32), shape, steps, first);
  }
}

std::optional<std::pair<std::string, std::string>> disagreement(const vision::VolumeGrid& a,
                                                                const vision::VolumeGrid& b) {
  const bool are_placed = a.has_orientation && b.has_orientation;
  const vision::VolumeGrid like =
      are_placed ? regridded(b, orientation_of(b), orientation_of(a)) : b;
  if (a.size != like.size) {
    return a.size == b.size ? std::pair(affine_text(a), affine_text(b))
                            : std::pair(size_text(a.size) + " voxels", size_text(b.size));
  }
  // Many programs drop the unit.
  const double scale = a.unit && b.unit ? *b.unit / *a.unit : 1;
  const double finest = std::ranges::min(a.spacing());
  if (are_placed && greatest_shift(a, like, scale) > 0.1 * finest)
    return std::pair(affine_text(a), affine_text(b));
  Spacing own;
  Spacing other;
  for (std::size_t i = 0; i < 3 && !are_placed && a.has_spacing && b.has_spacing; ++i) {
    own.push_back(a.spacing().at(i));
    other.push_back(b.spacing().at(i) * scale);
  }
  if (are_near(own, other, 0.005)) return std::nullopt;
  return std::pair("voxels of " + spacing_text(own), spacing_text(other));
}

vision::VolumeGrid as_meant(const vision::VolumeGrid& first, const vision::VolumeGrid& own) {
  const auto is_near = [&](const vision::Affine& a, const vision::Affine& b) {
    return greatest_shift({first.size, a}, {first.size, b}, 1) <
           0.1 * std::ranges::min(first.spacing());
  };
  const auto has_one_form = [&](const vision::VolumeGrid& grid) {
    return is_near(grid.affine, grid.qform.value_or(grid.affine));
  };
  const auto is_made_from = [&](const vision::VolumeGrid& a, const vision::VolumeGrid& b) {
    return b.qform && a.has_orientation && has_one_form(a) && is_near(a.affine, *b.qform);
  };
  return own.size == first.size && (is_made_from(own, first) || is_made_from(first, own)) ? first
                                                                                          : own;
}

Shape size_at(const Shape& size, const Spacing& from, const Spacing& to, const std::string& name) {
  constexpr double most_change = 32;
  Shape changed = size;
  double voxels = 1;
  for (std::size_t i = 0; i < from.size(); ++i) {
    std::int64_t& length = changed[2 - i];
    const double ratio = length == 1 ? 1 : from[i] / to[i];
    voxels *= static_cast<double>(length) * ratio;
    if (!(ratio <= most_change && ratio >= 1 / most_change) ||
        voxels > std::min(0x1.1p31, 512 * static_cast<double>(volume_of(size)))) {
      refuse(fmt::format("{} has voxels of {} mm, which is too far from the {} that is worked at",
                         name, spacing_text(from), spacing_text(to)),
             "correct its spacing or its unit, or train with another --spacing");
    }
    if (std::abs(ratio - 1) >= least_resampling)
      length = std::max<std::int64_t>(std::llround(static_cast<double>(length) * ratio), 1);
  }
  return changed;
}

std::string spacing_text(const Spacing& spacing) {
  return fmt::format("{:.4g}", fmt::join(spacing, "x"));
}

}  // namespace spool::segment
