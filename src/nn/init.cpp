#include "spool/nn/init.hpp"

#include <numbers>

#include "core/dtype.hpp"
#include "nn/building.hpp"
#include "spool/ops/linalg.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::nn::init {

using namespace detail;

namespace {

/// The checks that all initialisers share, and their draws.
class Filling {
 public:
  Filling(const char* name, const Parameter& parameter, Location where)
      : call_(name, where), parameter_(parameter) {
    if (!parameter.defined())
      fail<ValueError>("the parameter is undefined",
                       {.fix = "a layer with no bias has none to fill"});
  }

  [[nodiscard]] TensorOptions like() const {
    if (!is_floating_point(parameter_.dtype()))
      fail<DTypeError>(fmt::format("{} is {}, but must be floating-point", parameter_.name(),
                                   parameter_.dtype()));
    return {arithmetic_type(parameter_.dtype()), parameter_.device()};
  }

  /// At least 1, so that an empty parameter divides by nothing.
  [[nodiscard]] double fan(FanMode mode) const {
    if (parameter_.dim() < 2) {
      fail<ShapeError>(fmt::format("{} is {}, but must have at least 2 dims", parameter_.name(),
                                   parameter_.shape()),
                       {.fix = "fill a bias or a norm's weight with zeros_ or ones_"});
    }
    if (parameter_.numel() == 0) return 1;
    return static_cast<double>(parameter_.numel()) /
           static_cast<double>(parameter_.size(mode == FanMode::fan_in ? 0 : 1));
  }

  Tensor normal(double mean, double deviation) const {
    if (!std::isfinite(mean) || !std::isfinite(deviation) || deviation < 0)
      fail<ValueError>(
          fmt::format("no normal distribution has mean {} and deviation {}", mean, deviation));
    return (randn(parameter_.shape(), like()) * deviation) + mean;
  }

  Tensor uniform(double a, double b) const {
    if (!std::isfinite(b - a) || a > b)
      fail<ValueError>(fmt::format("no uniform distribution goes from {} to {}", a, b));
    return (rand(parameter_.shape(), like()) * (b - a)) + a;
  }

  Tensor uniform(double deviation) const {
    return uniform(-std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
  }

  [[nodiscard]] double xavier(const GainOptions& options) const {
    return options.gain * std::sqrt(2 / (fan(FanMode::fan_in) + fan(FanMode::fan_out)));
  }

  [[nodiscard]] double kaiming(const KaimingOptions& options) const {
    return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(options.mode));
  }

  void assign(const Tensor& values) const {
    parameter_.assign(values.to(parameter_.dtype()).to(parameter_.device()));
  }

 private:
  Call call_;
  const Parameter& parameter_;
};

void fill_with(const char* name, const Parameter& parameter, Scalar value, Location where) {
  const Filling filling(name, parameter, where);
  filling.assign(full_like(parameter.detach(), value));
}

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::tanh: return 5.0 / 3;
    case Nonlinearity::relu: return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + (negative_slope * negative_slope)));
    case Nonlinearity::selu: return 0.75;
    default: return 1;
  }
}

void constant_(const Parameter& parameter, Scalar value, Location where) {
  fill_with("constant_", parameter, value, where);
}
void zeros_(const Parameter& parameter, Location where) {
  fill_with("zeros_", parameter, 0, where);
}
void ones_(const Parameter& parameter, Location where) { fill_with("ones_", parameter, 1, where); }

void uniform_(const Parameter& parameter, const UniformOptions& options, Location where) {
  const Filling filling("uniform_", parameter, where);
  filling.assign(filling.uniform(options.a, options.b));
}

void normal_(const Parameter& parameter, const NormalOptions& options, Location where) {
  const Filling filling("normal_", parameter, where);
  filling.assign(filling.normal(options.mean, options.std));
}

void trunc_normal_(const Parameter& parameter, const TruncNormalOptions& options, Location where) {
  const Filling filling("trunc_normal_", parameter, where);
  const double low = (options.a - options.mean) / options.std;
  const double high = (options.b - options.mean) / options.std;
  if (!(std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2) >= 0.02) ||
      !(options.std > 0) || std::isinf(options.std)) {
    fail<ValueError>(fmt::format("{} to {} holds under 1% of a normal of mean {} and deviation {}",
                                 options.a, options.b, options.mean, options.std));
  }
  Tensor values = filling.normal(0, 1);
  while (values.device() != Device::meta()) {
    const Tensor is_outside = values < low || values > high;
    if (!any(is_outside).item<bool>()) break;
    values = spool::where(is_outside, filling.normal(0, 1), values);
  }
  filling.assign(clamp((values * options.std) + options.mean, options.a, options.b));
}

void xavier_uniform_(const Parameter& parameter, const GainOptions& options, Location where) {
  const Filling filling("xavier_uniform_", parameter, where);
  filling.assign(filling.uniform(filling.xavier(options)));
}

void xavier_normal_(const Parameter& parameter, const GainOptions& options, Location where) {
  const Filling filling("xavier_normal_", parameter, where);
  filling.assign(filling.normal(0, filling.xavier(options)));
}

void kaiming_uniform_(const Parameter& parameter, const KaimingOptions& options, Location where) {
  const Filling filling("kaiming_uniform_", parameter, where);
  filling.assign(filling.uniform(filling.kaiming(options)));
}

void kaiming_normal_(const Parameter& parameter, const KaimingOptions& options, Location where) {
  const Filling filling("kaiming_normal_", parameter, where);
  filling.assign(filling.normal(0, filling.kaiming(options)));
}

void orthogonal_(const Parameter& parameter, const GainOptions& options, Location where) {
  const Filling filling("orthogonal_", parameter, where);
  const bool is_tall = filling.fan(FanMode::fan_in) < static_cast<double>(parameter.size(0));
  if (!std::isfinite(options.gain))
    fail<ValueError>(fmt::format("gain is {}, but must be finite", options.gain));
  if (parameter.numel() == 0 || parameter.device() == Device::meta()) return;
  Tensor rows = filling.normal(0, 1).flatten(1).to(Device::cpu()).to(DType::float64);
  if (is_tall) rows = rows.transpose(0, 1).contiguous();
  // Gram-Schmidt. The second pass removes what rounding left of the earlier rows.
  for (std::int64_t i = 0; i < rows.size(0); ++i) {
    Tensor row = rows.slice(0, i, i + 1);
    for (int pass = 0; pass < 2; ++pass) {
      const Tensor earlier = rows.slice(0, 0, i);
      row = row - matmul(linear(row, earlier), earlier);
    }
    rows = slice_scatter(std::move(rows), row / norm(row), 0, i, i + 1);
  }
  filling.assign((is_tall ? rows.transpose(0, 1) : rows).reshape(parameter.shape()) * options.gain);
}

}  // namespace spool::nn::init
