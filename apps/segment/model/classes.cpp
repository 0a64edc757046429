#include "model/classes.hpp"

#include <algorithm>
#include <array>
#include <spool/format.hpp>
#include <spool/ops/creation.hpp>

namespace spool::segment {
namespace {

using Kind = vision::MaskFormat::Kind;

template <class T>
Tensor looked_up(const Tensor& labels, const std::vector<std::int64_t>& values) {
  const Tensor from = labels.contiguous();
  return build<T>(labels.shape(), [&](std::span<T> out) {
    std::ranges::transform(from.data<std::uint8_t>(), out.begin(),
                           [&](std::uint8_t label) { return static_cast<T>(values[label]); });
  });
}

}  // namespace

std::int64_t color_of(std::int64_t value, const vision::MaskFormat& format) {
  if (format.kind == Kind::palette) return format.palette.at(value);
  return format.kind == Kind::color ? value : value * 255 / ((1 << format.bits) - 1) * gray_step;
}

std::string Classes::text_of(std::int64_t value) const {
  return format.kind == Kind::color ? fmt::format("#{:06X}", value) : std::to_string(value);
}

std::string Classes::name(std::size_t index) const {
  return names.empty() || names[index].empty() ? text_of(values[index]) : names[index];
}

std::int32_t Classes::color(std::size_t index) const {
  constexpr std::array distinct = {0x14141E, 0xF0C840, 0x56B4E9, 0xD55E00, 0x009E73, 0xCC79A7,
                                   0x0072B2, 0xE8E8E8, 0x8E44AD, 0xA6D854, 0xFF2D55, 0x8C6D31};
  if (format.kind != Kind::gray) return static_cast<std::int32_t>(color_of(values[index], format));
  return index < distinct.size() ? distinct[index]
                                 : static_cast<std::int32_t>(index * 0x9E3779 % 0x1000000);
}

vision::Mask Classes::to_mask(const Tensor& labels) const {
  return {format.bits == 64 ? looked_up<std::int64_t>(labels, values)
                            : looked_up<std::int32_t>(labels, values),
          format};
}

}  // namespace spool::segment
