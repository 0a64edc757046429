#include "report/slices.hpp"

#include <array>
#include <cmath>
#include <spool/spool.hpp>

#include "model/classes.hpp"

namespace spool::segment {
namespace {

/// For each axis, how many voxels of each slice `counts` picks by their offsets.
template <class Test>
std::array<std::vector<std::int64_t>, 3> tallies_of(const Shape& size, const Test& counts) {
  std::array<std::vector<std::int64_t>, 3> tallies;
  for (std::size_t a = 0; a < 3; ++a) tallies.at(a).resize(size[a]);
  Box::whole(size).for_each_line([&, length = size[2]](const Shape& point) {
    const std::int64_t first = offset_of(point, size);
    std::int64_t total = 0;
    for (std::int64_t x = 0; x < length; ++x) {
      const int one = counts(first + x) ? 1 : 0;
      tallies[2][x] += one;
      total += one;
    }
    tallies[0][point[0]] += total;
    tallies[1][point[1]] += total;
  });
  return tallies;
}

std::int64_t fullest(const std::vector<std::int64_t>& tallies) {
  const auto most = std::ranges::max_element(tallies);
  return *most > 0 ? most - tallies.begin() : std::ssize(tallies) / 2;
}

}  // namespace

Sheet Sheet::comparing(const Tensor& truth, const Tensor& prediction, const Spacing& spacing,
                       std::int64_t side) {
  const std::uint8_t* const meant = truth.data<std::uint8_t>().data();
  const std::uint8_t* const given = prediction.data<std::uint8_t>().data();
  Sheet sheet(truth.shape(), spacing, 2, side / 2);
  const auto objects = tallies_of(
      sheet.size_, [&](std::int64_t i) { return meant[i] != 0 && meant[i] != unlabelled; });
  const auto errors = tallies_of(
      sheet.size_, [&](std::int64_t i) { return meant[i] != given[i] && meant[i] != unlabelled; });
  sheet.slices_ = {{0, fullest(objects[0])},
                   {1, fullest(objects[1])},
                   {2, fullest(objects[2])},
                   {0, fullest(errors[0])}};
  return sheet;
}

Sheet Sheet::through(const Tensor& labels, const Spacing& spacing) {
  constexpr std::int64_t most = 16;
  Sheet sheet(labels.shape(), spacing, 4, 256);
  std::int64_t axis = 0;
  for (const std::int64_t a : {1, 2}) {
    if (sheet.size_[axis] > 1 && (sheet.size_[a] == 1 || spacing[2 - a] > 1.5 * spacing[2 - axis]))
      axis = a;
  }
  const std::uint8_t* const all = labels.data<std::uint8_t>().data();
  const std::vector<std::int64_t> objects =
      tallies_of(sheet.size_, [&](std::int64_t i) { return all[i] != 0; }).at(axis);
  const bool is_empty = std::ranges::max(objects) == 0;
  std::vector<std::int64_t> chosen;
  for (std::int64_t i = 0; i < std::ssize(objects); ++i) {
    if (is_empty || objects[i] > 0) chosen.push_back(i);
  }
  const std::int64_t count = std::min(std::ssize(chosen), most);
  for (std::int64_t i = 0; i < count; ++i)
    sheet.slices_.push_back({axis, chosen[((2 * i) + 1) * std::ssize(chosen) / (2 * count)]});
  sheet.across_ = std::min(sheet.across_, count);
  return sheet;
}

Tensor Sheet::draw(const std::function<Tensor(const Box&)>& read) const {
  Tensors cells;
  for (const auto& [axis, index] : slices_) {
    Box box = Box::whole(size_);
    box.start[axis] = index;
    box.size[axis] = 1;
    Tensor cell = flip(read(box).select(axis, 0), 0);
    const std::array extents = {static_cast<double>(cell.size(0)) * spacing_[axis == 0 ? 1 : 2],
                                static_cast<double>(cell.size(1)) * spacing_[axis == 2 ? 1 : 0]};
    Dims padding = {0, 0};
    for (const std::int64_t d : {1, 0}) {
      const std::int64_t length = std::max<std::int64_t>(
          std::llround(static_cast<double>(cell_ - 2) * extents.at(d) / std::ranges::max(extents)),
          1);
      std::vector<std::int64_t> nearest(length);
      for (std::int64_t i = 0; i < length; ++i)
        nearest[i] = ((2 * i) + 1) * cell.size(d) / (2 * length);
      cell = index_select(cell, d, tensor(nearest));
      padding.push_back((cell_ - length) / 2);
      padding.push_back((cell_ - length + 1) / 2);
    }
    cells.push_back(pad(cell, padding));
  }
  cells.resize(rounded_up(std::ssize(cells), across_), zeros_like(cells[0]));
  return stack(cells)
      .reshape({-1, across_, cell_, cell_, cells[0].size(2)})
      .transpose(1, 2)
      .contiguous()
      .reshape({-1, across_ * cell_, cells[0].size(2)});
}

Tensor Sheet::labels(const Tensor& volume) const {
  return draw([&](const Box& box) { return cut(volume, box, Box::whole(size_)).unsqueeze(-1); })
      .squeeze(-1);
}

}  // namespace spool::segment
