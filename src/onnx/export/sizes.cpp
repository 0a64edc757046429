#include "onnx/export/sizes.hpp"

#include <algorithm>
#include <cmath>

namespace spool::detail {
namespace {

/// A line through the probes with the least and the greatest feature.
struct Line {
  Line(const Series& x, const Series& y) {
    std::optional<std::size_t> low;
    std::size_t high = 0;
    for (std::size_t p = 0; p < x.size(); ++p) {
      if (std::isnan(y[p])) continue;
      if (!low || x[p] > x[high]) high = p;
      if (!low || x[p] < x[*low]) low = p;
    }
    if (!low) return;
    slope = x[high] > x[*low] ? (y[high] - y[*low]) / (x[high] - x[*low]) : 0;
    offset = y[*low] - (slope * x[*low]);
  }

  double slope = 0;
  double offset = 0;
};

/// ONNX's quotient of integers is truncated.
Wire floored_quotient(const Wire& x, const WireOrNumber& divisor) {
  return (x - combined("Mod", x, divisor)) / divisor;
}

/// The `b` nearest to 0 for which `y` is always floor((a x + b) / d).
std::optional<double> whole_offset(const Series& x, const Series& y, double a, double d) {
  double least = -HUGE_VAL;
  double most = HUGE_VAL;
  for (std::size_t p = 0; p < x.size(); ++p) {
    if (std::isnan(y[p])) continue;
    least = std::max(least, (d * y[p]) - (a * x[p]));
    most = std::min(most, (d * y[p]) - (a * x[p]) + d - 1);
    if (least > most) return std::nullopt;
  }
  return std::clamp(0.0, least, most);
}

std::optional<Wire> fit_whole(const Series& x, const Series& y, const std::function<Wire()>& write,
                              bool divides) {
  const double slope = Line(x, y).slope;
  for (std::int64_t divisor = divides ? 2 : 1; divisor <= (divides ? 4096 : 1);
       divisor += divisor < 128 ? 1 : divisor) {
    const auto d = static_cast<double>(divisor);
    const double a = std::round(slope * d);
    const std::optional<double> b = a != 0 ? whole_offset(x, y, a, d) : std::nullopt;
    if (!b) continue;
    Wire out = a == 1 ? write() : write() * a;
    if (*b != 0) out = out + *b;
    return divides ? floored_quotient(out, d) : out;
  }
  return std::nullopt;
}

/// The program may have rounded its number to a float. `y` is linear in `x` under one of these.
struct Curve {
  double (*straighten)(double);
  Wire (*bend)(const Wire&);
};

constexpr std::array<Curve, 5> curves = {{
    {[](double y) { return y; }, [](const Wire& z) { return z; }},
    {[](double y) { return 1 / y; }, [](const Wire& z) { return 1 / z; }},
    {[](double y) { return y * std::abs(y); },
     [](const Wire& z) { return mapped("Sign", z) * mapped("Sqrt", mapped("Abs", z)); }},
    {[](double y) { return 1 / (y * std::abs(y)); },
     [](const Wire& z) { return mapped("Sign", z) / mapped("Sqrt", mapped("Abs", z)); }},
    {[](double y) { return std::exp(y); }, [](const Wire& z) { return mapped("Log", z); }},
}};

std::optional<Wire> fit_real(const Series& x, const Series& y, const std::function<Wire()>& write) {
  for (const Curve& curve : curves) {
    Series straight = y;
    std::ranges::transform(y, straight.begin(), curve.straighten);
    const Line line(x, straight);
    bool fits = line.slope != 0 && std::isfinite(line.slope + line.offset);
    for (std::size_t p = 0; fits && p < x.size(); ++p) {
      const double term = line.slope * x[p];
      fits = std::isnan(y[p]) || std::abs(term + line.offset - straight[p]) <=
                                     2e-6 * (std::abs(term) + std::abs(line.offset));
    }
    if (fits) return curve.bend((write().to(DType::float64) * line.slope) + line.offset);
  }
  return std::nullopt;
}

template <class Combine>
Series each_of(const Series& a, const Series& b, const Combine& combine) {
  Series out = a;
  std::ranges::transform(a, b, out.begin(), combine);
  return out;
}

}  // namespace

void SizeFormulas::offer(const Wire& x, std::int64_t dim, const Series& sizes) {
  if (is_steady(sizes) || std::ranges::find(sizes_, sizes, &Feature::values) != sizes_.end())
    return;
  sizes_.push_back({sizes, [x, dim, written = std::make_shared<Wire>()] {
                      if (!written->exists()) *written = size_along(x, dim);
                      return *written;
                    }});
}

std::optional<Wire> SizeFormulas::search_products(const Feature& start, std::size_t from, int more,
                                                  const Fit& fit) const {
  if (more == 0) return fit(start);
  // A product of three or four is looked for only among the inputs' sizes, which come first.
  for (std::size_t i = from; i < std::min<std::size_t>(sizes_.size(), 12); ++i) {
    const Feature product = {each_of(start.values, sizes_[i].values, std::multiplies()),
                             [&] { return start.write() * sizes_[i].write(); }};
    if (std::optional<Wire> found = search_products(product, i, more - 1, fit)) return found;
  }
  return std::nullopt;
}

/// The simplest features come first.
std::optional<Wire> SizeFormulas::search(const Fit& fit) const {
  std::optional<Wire> found;
  const auto attempt = [&](Series values, std::function<Wire()> write) {
    if (!found) found = fit({std::move(values), std::move(write)});
  };
  for (const Feature& a : sizes_) attempt(a.values, a.write);
  for (const Feature& a : sizes_) {
    for (std::size_t i = 0; !found && i < sizes_.size(); ++i) {
      const Feature& b = sizes_[i];
      attempt(each_of(a.values, b.values, std::multiplies()),
              [&] { return a.write() * b.write(); });
      if (&a == &b) continue;
      attempt(each_of(a.values, b.values, std::minus()), [&] { return a.write() - b.write(); });
      attempt(each_of(a.values, b.values, std::plus()), [&] { return a.write() + b.write(); });
      attempt(each_of(a.values, b.values, [](double x, double y) { return std::min(x, y); }),
              [&] { return combined("Min", a.write(), b.write()); });
      attempt(each_of(a.values, b.values, [](double x, double y) { return std::max(x, y); }),
              [&] { return combined("Max", a.write(), b.write()); });
      if (std::ranges::min(b.values) > 0)
        attempt(each_of(a.values, b.values, [](double x, double y) { return std::floor(x / y); }),
                [&] { return a.write() / b.write(); });
    }
  }
  for (int more = 2; more <= 3; ++more) {
    for (std::size_t i = 0; !found && i < sizes_.size(); ++i)
      found = search_products(sizes_[i], 0, more, fit);
  }
  // Rounding down or up to a multiple of k, and what that takes off or adds.
  for (std::int64_t unit = 2; !found && unit <= 1024; unit += unit < 64 ? 1 : unit) {
    for (const Feature& a : sizes_) {
      for (const double sign : {1.0, -1.0}) {
        const auto k = static_cast<double>(unit);
        const Series below =
            each_of(a.values, a.values, [&](double x, double) { return std::floor(sign * x / k); });
        attempt(below, [&] { return floored_quotient(a.write() * sign, k); });
        attempt(each_of(a.values, below, [&](double x, double q) { return (sign * x) - (q * k); }),
                [&] { return combined("Mod", a.write() * sign, k); });
      }
    }
  }
  return found;
}

std::optional<Wire> SizeFormulas::find(const Series& wanted, DType dtype) {
  Series known = wanted;
  std::erase_if(known, [](double value) { return std::isnan(value); });
  if (known.empty() || is_steady(known))
    return builder_.number(known.empty() ? 0 : known[0], dtype);

  Wire& wire = found_[std::string(reinterpret_cast<const char*>(wanted.data()),
                                  wanted.size() * sizeof(double))];
  if (wire.exists()) return wire.to(dtype);
  const bool is_whole = std::ranges::all_of(
      known, [](double value) { return std::isfinite(value) && value == std::round(value); });
  const std::optional<Wire> made = search([&](const Feature& feature) {
    if (!is_whole) return fit_real(feature.values, wanted, feature.write);
    const std::optional<Wire> exact = fit_whole(feature.values, wanted, feature.write, false);
    return exact ? exact : fit_whole(feature.values, wanted, feature.write, true);
  });
  if (!made) return std::nullopt;
  wire = *made;
  return wire.to(dtype);
}

}  // namespace spool::detail
