#include "export/traced_levels.hpp"

#include <cmath>
#include <spool/spool.hpp>

namespace spool::segment {
namespace {

constexpr ReduceOptions as_column = {.keepdim = true};

/// Readings are float64 [N, C, most_readings]. None is ever removed: a mask says which still count.
/// What is worked out from them is [N, C, 1].
class Readings {
 public:
  Readings(const Tensor& planes, std::int64_t width) {
    static const Tensor numbers = arange(most_readings);
    const Tensor pixels = traced_size(planes.size(2), planes);
    const Tensor columns = traced_size(width, planes);
    const Tensor stretch = floor_divide(pixels + (most_readings - 1), most_readings);
    const Tensor at = (numbers * stretch) + (floor_divide(numbers * reading_stride, 64) % stretch);
    const auto read = [&](const Tensor& places) {
      return index_select(planes, 2, places % pixels).to(DType::float64);
    };
    const Tensor raw = read(at);
    counts_ = isfinite(raw) && (numbers + 1) * stretch <= pixels;
    value_ = where(counts_, raw, 0);
    const auto beside = [&](int steps) {
      const Tensor other = read(at + ((columns + 1) * steps));
      return where(isfinite(other), other, value_);
    };
    const Tensors around = {beside(-2), beside(-1), beside(1), beside(2)};
    const Tensor low = maximum(minimum(around[0], around[1]), minimum(around[2], around[3]));
    const Tensor high = minimum(maximum(around[0], around[1]), maximum(around[2], around[3]));
    smoothed_ = minimum(maximum(value_, minimum(low, high)), maximum(low, high));
    y_ = floor_divide(at, columns).to(DType::float64).reshape({1, 1, -1});
    x_ = (at % columns).to(DType::float64).reshape({1, 1, -1});
  }

  [[nodiscard]] const Tensor& value() const { return value_; }
  [[nodiscard]] Tensor count() const { return count_of(counts_); }
  [[nodiscard]] Tensor count(const Tensor& test) const { return count_of(counts_ && test); }
  [[nodiscard]] Tensor least() const { return least_of(value_, counts_); }
  [[nodiscard]] Tensor most() const { return most_of(value_, counts_); }
  [[nodiscard]] Tensor mean_of(const Tensor& terms) const {
    return sum(where(counts_, terms, 0), 2, as_column) / maximum(count(), 1);
  }

  [[nodiscard]] Tensors quantiles(const std::vector<double>& shares) const {
    const Tensor sorted = sort(where(counts_, value_, HUGE_VAL)).values;
    Tensors found;
    for (const double share : shares)
      found.push_back(
          gather(sorted, 2, floor((maximum(count() - 1, 0) * share) + 0.5).to(DType::int64)));
    return found;
  }

  void drop_outliers() {
    drop(value_ == least() || value_ == most());
    const Tensors bulk = quantiles({0.02, 1 - 0.02});
    const Tensor spread = bulk[1] - bulk[0];
    const auto is_beyond = [&](const Tensor& reach) {
      return value_ < bulk[0] - reach || value_ > bulk[1] + reach;
    };
    drop(spread > 0 && is_beyond(50 * spread));
    drop(is_beyond(2 * spread) &&
         abs(value_ - smoothed_) > 3 * abs(smoothed_ - ((bulk[0] + bulk[1]) / 2)));
  }

  void drop_dark_frame() {
    const Tensor is_lit = counts_ && (value_ < 0 || value_ > quantiles({0.98})[0] / 16);
    const auto is_off = [&](const Tensor& place) {
      return place < least_of(place, is_lit) || place > most_of(place, is_lit);
    };
    const Tensor is_outside = is_off(y_) || is_off(x_);
    const Tensor lit = count_of(is_lit);
    drop(is_outside && lit * 5 >= count() && count(!is_outside) * 95 <= lit * 100);
  }

 private:
  static Tensor count_of(const Tensor& mask) { return sum(mask.to(DType::float64), 2, as_column); }
  static Tensor least_of(const Tensor& t, const Tensor& mask) {
    return amin(where(mask, t, HUGE_VAL), 2, as_column);
  }
  static Tensor most_of(const Tensor& t, const Tensor& mask) {
    return amax(where(mask, t, -HUGE_VAL), 2, as_column);
  }

  void drop(const Tensor& is_odd) {
    const Tensor left = counts_ && !is_odd;
    counts_ = where(most_of(value_, left) > least_of(value_, left), left, counts_);
  }

  Tensor value_;
  Tensor smoothed_;
  Tensor y_;
  Tensor x_;
  Tensor counts_;
};

/// As `Level`, for one channel of each image: [N, 1, 1].
struct TracedLevel {
  Tensor mean;
  Tensor deviation;
  Tensor median = {};
  Tensor high = {};
  Tensor has_data = {};
  Tensor least = {};
  Tensor upper = {};
  Tensor has_air = {};
};

std::vector<TracedLevel> channel_levels(const Tensor& planes, std::int64_t width) {
  Readings readings(planes, width);
  const Tensor has_data = readings.count() > 0;
  const Tensor least = readings.least();
  const Tensor upper = readings.quantiles({0.95})[0];
  const Tensor has_air = 200 * readings.count(abs(readings.value() + 950) < 150) > readings.count();
  readings.drop_outliers();
  readings.drop_dark_frame();
  const Tensor low = where(has_data, readings.least(), 0);
  const Tensor mean = low + readings.mean_of(readings.value() - low);
  const Tensor deviation = sqrt(readings.mean_of(square(readings.value() - mean)));
  const Tensor median = readings.quantiles({0.5})[0];
  const Tensor high = readings.most();

  std::vector<TracedLevel> levels;
  for (std::int64_t c = 0; c < planes.size(1); ++c) {
    const auto own = [c](const Tensor& all) { return all.slice(1, c, c + 1); };
    levels.push_back({own(mean), own(deviation), own(median), own(high), own(has_data), own(least),
                      own(upper), own(has_air)});
  }
  return levels;
}

TracedLevel color_level(const std::vector<TracedLevel>& levels) {
  if (levels.size() < 3) return levels[0];
  const Tensor& first = levels[0].mean;
  const Tensor mean = first + (((levels[1].mean - first) + (levels[2].mean - first)) / 3);
  const auto squares = [&](std::size_t c) {
    return square(levels[c].deviation) + square(levels[c].mean - mean);
  };
  return {mean, sqrt((squares(0) + squares(1) + squares(2)) / 3)};
}

TracedLevel level_of_all(const Tensor& planes) {
  const Tensor is_data = isfinite(planes);
  const Tensor count = maximum(sum(is_data.to(DType::float64), {1, 2}, as_column), 1);
  const auto mean_of = [&](const Tensor& terms) {
    return sum(where(is_data, terms, 0), {1, 2}, as_column) / count;
  };
  const Tensor values = planes.to(DType::float64);
  const Tensor mean = mean_of(values);
  return {mean, sqrt(mean_of(square(values - mean)))};
}

Tensor is_unlike(const Level& set, const TracedLevel& own) {
  const double range = set.high - set.low;
  return own.deviation > 0 && set.deviation != 0 &&
         (own.median < set.low - (range / 4) || own.median > set.high + (range / 2) ||
          own.high >= set.high + (2 * range));
}

Tensor is_unlike(const CtWindow& window, const TracedLevel& own) {
  const Tensor is_scaled = own.high - own.least < 20 || (own.least == 0 && own.high <= 255);
  return own.deviation > 0 && !(own.has_air && window.has_air) &&
         ((is_scaled && window.has_air) || abs(own.upper - window.upper) > 700 ||
          own.high < window.low || own.least > window.high);
}

Tensor tamed(const Tensor& scaled) {
  constexpr double range = Scaler::linear_range;
  const Tensor excess = minimum(log(maximum(abs(scaled) - range, 0) + 1), 2 * range);
  return clamp(scaled, -range, range) + (sign(scaled) * excess);
}

}  // namespace

Tensor traced_size(std::int64_t size, const Tensor& image) {
  return ((image.flatten().select(0, 0) > 0).to(DType::int64) * 0) + size;
}

ScaledImage scaled_in_ops(const Input& input, const Tensor& image) {
  const Tensor planes = image.flatten(2);
  const std::vector<TracedLevel> levels = channel_levels(planes, image.size(-1));
  const bool is_plain = input.scaling == Scaling::plain;
  const TracedLevel shared = is_plain ? level_of_all(planes) : color_level(levels);
  Tensor is_misfit = zeros({}, {DType::boolean});
  Tensors channels;
  for (std::int64_t c = 0; c < input.channels; ++c) {
    const Tensor raw = planes.slice(1, c, c + 1).to(DType::float64);
    const TracedLevel& own = levels[c];
    const auto filled_with = [&](const Operand& otherwise) {
      return where(isfinite(raw), raw, where(own.has_data, own.median, otherwise));
    };
    Tensor scaled;
    if (const auto window = std::ranges::find(input.windows, c, &CtWindow::channel);
        window != input.windows.end()) {
      scaled = (clamp(where(isfinite(raw), raw, window->low), window->low, window->high) -
                window->mean) /
               window->deviation;
      is_misfit = is_misfit || any(is_unlike(*window, own));
    } else if (input.scaling == Scaling::set) {
      const Level& set = input.levels[c];
      scaled = (filled_with(set.mean) - set.mean) / (set.deviation > 0 ? set.deviation : 1);
      is_misfit = is_misfit || any(is_unlike(set, own));
    } else {
      const TracedLevel& level = is_plain || (input.is_color && c < 3) ? shared : own;
      scaled =
          (filled_with(level.mean) - level.mean) / where(level.deviation > 0, level.deviation, 1);
    }
    channels.push_back((is_plain ? scaled : tamed(scaled)).to(DType::float32));
  }
  return {cat(channels, 1).reshape(image.shape()), is_misfit};
}

}  // namespace spool::segment
