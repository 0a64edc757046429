#include "data/store.hpp"

#include <unistd.h>

#include <cstring>
#include <system_error>

#include "model/text.hpp"

namespace spool::segment {
namespace {

/// In 16 bits this code means no data. Bytes are used only where there are no gaps.
constexpr std::uint16_t gap = 65535;

Tiling bricks_of(const Shape& size) {
  return {size, filled(size.size(), size.size() == 2 ? 64 : 16)};
}

template <class Use>
void with_code(int sample_bytes, const Use& use) {
  if (sample_bytes == 1) return use(std::uint8_t{});
  if (sample_bytes == 2) return use(std::uint16_t{});
  use(float{});
}

template <class Code>
Code encoded(double value) {
  if constexpr (std::is_same_v<Code, float>) {
    constexpr double most = std::numeric_limits<float>::max();
    return static_cast<float>(std::isnan(value) ? value : std::clamp(value, -most, most));
  } else {
    return static_cast<Code>(std::isnan(value) ? gap : value);
  }
}

template <class Code>
double decoded(const std::uint8_t* bytes) {
  Code code{};
  std::memcpy(&code, bytes, sizeof code);
  if constexpr (std::is_same_v<Code, std::uint16_t>) {
    if (code == gap) return std::numeric_limits<double>::quiet_NaN();
  }
  return code;
}

void choose_coding(const Picture& picture, const Levels& levels, Store::Entry& entry) {
  entry.bases.assign(entry.channels, 0);
  const DType dtype = picture.file.pixels.dtype();
  if (dtype == DType::uint8 && !picture.has_gaps()) return;
  entry.sample_bytes = 4;
  if (dtype == DType::float32) return;
  picture.visit([&](const auto& samples) {
    const auto [least, most] =
        std::ranges::minmax(std::span(samples.planes, samples.pixels * entry.channels));
    const double range = static_cast<double>(most) - static_cast<double>(least);
    if (dtype != DType::float64 && range < gap) entry.sample_bytes = 2;
    // Around its median, a float keeps the digits of a wider type that matter.
    for (std::int64_t c = 0; c < entry.channels; ++c)
      entry.bases[c] =
          entry.sample_bytes == 2 ? static_cast<double>(least) : levels.channels[c].median;
  });
}

}  // namespace

Store::Store(const std::filesystem::path& folder) : folder_(folder) {
  std::string name = folder / ".segment-cache-XXXXXX";
  file_ = mkstemp(name.data());
  if (file_ < 0) fail();
  unlink(name.c_str());
}

Store::~Store() { close(file_); }

void Store::fail() const {
  refuse(fmt::format("cannot keep the decoded images in {}: {}", shown(folder_),
                     std::generic_category().message(errno)),
         "pass --cache with a folder that has room for them, uncompressed");
}

void Store::append(std::span<const std::uint8_t> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_, bytes.data(), bytes.size());
    if (written < 0) fail();
    bytes = bytes.subspan(written);
    end_ += written;
  }
}

Store::Entry Store::add(const Picture& picture, const Levels& levels, const Tensor& places) {
  Entry entry = {
      .size = picture.size(), .channels = picture.channels.count, .bases = {}, .bricks = {}};
  choose_coding(picture, levels, entry);
  const Tiling bricks = bricks_of(entry.size);
  const std::uint8_t* const all_places = places.data<std::uint8_t>().data();
  std::vector<std::uint8_t> bytes;
  const auto pack = [&]<class Code>(const auto& samples, const Box& brick, Code) {
    const std::int64_t pixels = volume_of(brick.size);
    const std::int64_t length = brick.size[-1];
    bytes.resize(pixels * ((entry.channels * sizeof(Code)) + 1));
    std::uint8_t* to = bytes.data();
    std::uint8_t* to_places = bytes.data() + (bytes.size() - pixels);
    brick.for_each_line([&](const Shape& point) {
      const std::int64_t first = offset_of(point, entry.size);
      for (std::int64_t i = first; i < first + length; ++i) {
        for (std::int64_t c = 0; c < entry.channels; ++c, to += sizeof(Code)) {
          const Code code = encoded<Code>(samples.at(c, i) - entry.bases[c]);
          std::memcpy(to, &code, sizeof code);
        }
      }
      to_places = std::copy_n(all_places + first, length, to_places);
    });
  };
  for (std::int64_t b = 0; b < bricks.count(); ++b) {
    picture.visit([&](const auto& samples) {
      with_code(entry.sample_bytes, [&](auto code) { pack(samples, bricks[b], code); });
    });
    entry.bricks.push_back(end_);
    append(bytes);
  }
  return entry;
}

Store::Window Store::read(const Entry& entry, const Box& box, const Scaler& scaler) const {
  const std::int64_t channels = std::ssize(scaler.channels);
  const std::int64_t pixel_bytes = entry.channels * entry.sample_bytes;
  Window window = {std::vector<float>(volume_of(box.size) * channels),
                   std::vector<std::uint8_t>(volume_of(box.size))};
  std::vector<std::uint8_t> bytes;
  const auto unpack = [&]<class Code>(const Box& brick, Code) {
    const Box part = brick.within(box);
    const std::int64_t length = part.size[-1];
    const std::uint8_t* const places = bytes.data() + (volume_of(brick.size) * pixel_bytes);
    part.for_each_line([&](const Shape& point) {
      const std::int64_t from = brick.offset(point);
      const std::int64_t to = box.offset(point);
      std::copy_n(places + from, length, &window.places[to]);
      for (std::int64_t c = 0; c < channels; ++c) {
        const Scaler::Channel channel = scaler.channels[c];
        const double base = entry.bases[channel.source];
        const std::uint8_t* code = &bytes[(from * pixel_bytes) + (channel.source * sizeof(Code))];
        float* const out = &window.samples[(to * channels) + c];
        for (std::int64_t i = 0; i < length; ++i)
          out[i * channels] = scaler(channel, decoded<Code>(code + (i * pixel_bytes)) + base);
      }
    });
  };

  const Tiling bricks = bricks_of(entry.size);
  Box touched = box;
  for (std::size_t a = 0; a < box.size.size(); ++a) {
    touched.start[a] = box.start[a] / bricks.sides[a];
    touched.size[a] = ((box.start[a] + box.size[a] - 1) / bricks.sides[a]) + 1 - touched.start[a];
  }
  touched.for_each_line([&](const Shape& point) {
    const std::int64_t first = offset_of(point, bricks.counts);
    for (std::int64_t b = first; b < first + touched.size[-1]; ++b) {
      const Box brick = bricks[b];
      bytes.resize(volume_of(brick.size) * (pixel_bytes + 1));
      if (pread(file_, bytes.data(), bytes.size(), entry.bricks[b]) != std::ssize(bytes)) fail();
      with_code(entry.sample_bytes, [&](auto code) { unpack(brick, code); });
    }
  });
  return window;
}

}  // namespace spool::segment
