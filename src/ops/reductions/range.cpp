#include "ops/reductions/range.hpp"

#include <cmath>

#include "autograd/pullback.hpp"
#include "ops/elementwise/elementwise_op.hpp"
#include "ops/primitive.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::detail {
namespace {

constexpr ReduceOptions keep = {.keepdim = true};

/// Whether sizes are so near 1 that the product or quotient of any two is in range.
bool is_known_usual(const Tensor& size) {
  const double most = size.dtype() == DType::float64 ? 0x1p500 : 0x1p60;
  return is_known_within(size, 1 / most, most);
}

/// What `squares` squares, in a `unit` if that is defined.
Tensor bases(const Tensor& x, const Squares& squares, const Tensor& unit) {
  if (!unit.defined()) return squares.is_centred ? x - mean(x, squares.dims, keep) : x;
  return squares.is_centred ? centred(x * unit, squares.dims) : x * unit;
}

Tensor total_of(Tensor bases, const Squares& squares) {
  Tensor total = sum(square(std::move(bases)), squares.dims, keep) / squares.divisor;
  return squares.is_rooted ? sqrt(std::move(total)) : total;
}

/// The result with no precautions, or undefined if it may have needed them.
Tensor plain_total(const Tensor& x, const Squares& squares) {
  if (x.numel() == 0) return total_of(x, squares);
  const Tensor centre = squares.is_centred ? mean(x, squares.dims, keep) : Tensor();
  Tensor total = total_of(centre.defined() ? x - centre : x, squares);
  const Tensor variance = squares.is_rooted ? square(total) : total;
  if (!is_known_usual(variance)) return {};
  // The rounding of a mean shows once that is many deviations from 0.
  return !centre.defined() || is_known_within(square(centre) / variance, 0, 0x1p12) ? total
                                                                                    : Tensor();
}

/// By halves, in plain products, whose derivatives of every order are exact at zeros too.
/// `settle(rows)` may change each level of products, or return false to give up.
template <class Settle>
Tensor by_halves(Tensor rows, const Settle& settle) {
  for (std::int64_t half = rows.size(0) / 2; half > 0; half = rows.size(0) / 2) {
    const Tensor pairs = rows.slice(0, 0, half) * rows.slice(0, half, 2 * half);
    rows = rows.size(0) == 2 * half ? pairs : cat({pairs, rows.slice(0, -1)});
    if (!settle(rows)) return {};
  }
  return rows;
}

/// The product of `rows` is the result times 2 to the power of what is added to `exponent`.
Tensor fraction_of_product(Tensor rows, Tensor& exponent) {
  const auto settle = [&](Tensor& level) {
    const Tensor own = exponent_of(level);
    exponent += sum(own.to(DType::float64), 0, keep);
    level = times_power_of_two(level, -own);
    return true;
  };
  settle(rows);
  return by_halves(std::move(rows), settle);
}

/// Its second output is the unit that it was computed in, if it needed one.
struct SumOfSquares {
  std::array<Tensor, 2> run(const Op& op) const {
    const Tensor x = op[0].detach();
    if (may_look || x.numel() == 0) {
      if (Tensor plain = plain_total(x, squares); plain.defined()) return {std::move(plain)};
    }
    const Tensor unit = unit_for(amax(abs(x), squares.dims, keep));
    Tensor out = total_of(bases(x, squares, unit), squares) / unit;
    return {squares.is_rooted ? out : std::move(out) / unit, unit};
  }

  static Slots needs(std::size_t /*input*/) { return arg0 | results(0, 2); }

  /// Through the ops of `run` the gradient would be divided by the unit, only to be multiplied.
  void vjp(Step& step) const {
    const Tensor& g = step.gradient;
    const Tensor& unit = step.output(1);
    const Tensor z = bases(step.input(0), squares, unit);
    if (!squares.is_rooted) {
      const Tensor share = g * (2 / squares.divisor);
      step.give(0, unit.defined() ? chain_quotient(share, z, unit) : chain(share, z));
      return;
    }
    const Tensor root = unit.defined() ? total_of(z, squares) : step.output().tensor;
    const Tensor is_flat = root == 0;
    step.give(0,
              chain_quotient(where(is_flat, 0, g), z, where(is_flat, 1, root) * squares.divisor));
  }

  Tensors batch(Batch& batch) const {
    SumOfSquares all = *this;
    all.squares.dims = batch.reduced(squares.dims);
    return batch.apply(all);
  }

  [[nodiscard]] Attributes attributes() const {
    return named("dims", squares.dims, "divisor", squares.divisor, "centred", squares.is_centred,
                 "rooted", squares.is_rooted);
  }

  Squares squares;
  bool may_look;
};

struct PowerNorm {
  Tensor run(const Op& op) const {
    Tensor sizes = abs(op[0].detach());
    Tensor scale = ones({}, {sizes.dtype(), op.device()});
    if (std::abs(p) > 1 && sizes.numel() > 0) {
      // The largest power becomes exactly 1, however large `p` is.
      scale = p > 0 ? amax(sizes, dims, keep) : amin(sizes, dims, keep);
      scale = where(scale > 0 && isfinite(scale), scale, 1);
      sizes /= scale;
    }
    return pow(sum(pow(sizes, p), dims, keep), 1 / p) * scale;
  }

  static Slots needs(std::size_t /*input*/) { return arg0 | result; }

  void vjp(Step& step) const {
    const Tensor& x = step.input(0);
    const Tensor& y = step.output();
    const Tensor is_flat = x == 0 || y == 0;
    // The slope is (|x| / y)^(p - 1), but only the root of that ratio must fit.
    const Tensor root = sqrt(where(is_flat, 1, abs(x))) / sqrt(where(is_flat, 1, y));
    step.give(0, chain(where(is_flat, 0, step.gradient), sign(x) * pow(root, 2 * (p - 1))));
  }

  Tensors batch(Batch& batch) const { return batch.apply(PowerNorm{batch.reduced(dims), p}); }
  [[nodiscard]] Attributes attributes() const { return named("dims", dims, "p", p); }

  Dims dims;
  double p;
};

struct ProductOfRows {
  static Tensor run(const Op& op) {
    Tensor exponent = zeros({}, {DType::float64, op.device()});
    const Tensor fraction = fraction_of_product(op[0].detach(), exponent);
    return times_power_of_two(fraction, exponent);
  }

  static Slots needs(std::size_t /*input*/) { return arg0; }

  /// The product of the others may fit where that of all does not, so it has its own exponent.
  static void vjp(Step& step) {
    const Tensor& g = step.gradient;
    const Tensor own = exponent_of(step.input(0));
    Tensor exponent = sum(own.to(DType::float64), 0, keep);
    const Pullback pullback(
        [&](const Tensors& x) { return Tensors{fraction_of_product(x[0], exponent)}; },
        {times_power_of_two(step.input(0), -own)});
    step.give(0, times_power_of_two(chain(g, pullback.pull(0, ones_like(g))[0]), exponent - own));
  }

  Tensors batch(Batch& batch) const {
    batch.fold(0, 1);
    return batch.apply(*this);
  }
};

}  // namespace

bool is_known_within(const Tensor& t, double least, double most) {
  if (!can_look_at(t)) return false;
  if (t.numel() == 1 && t.dtype() == DType::float32 && t.device() == Device::cpu()) {
    const float value = *address<float>(t);  // A loss, which every step looks at.
    return value >= least && value <= most;
  }
  return find_outliers(t, {least, most}).count == 0;
}

bool is_known_finite(const Tensor& t) {
  return is_known_within(t, -largest_finite(t.dtype()), largest_finite(t.dtype()));
}

Tensor exponent_of(const Tensor& x) {
  return ElementwiseOp("exponent", TensorArg(x.detach())).apply(formula::Exponent());
}

Tensor times_power_of_two(const Tensor& x, const Tensor& n) {
  const Tensor power = n.to(x.dtype());
  const Operand input(x);
  const Operand exponent(power);
  const ElementwiseOp op("ldexp", {"input", input}, {"exponent", exponent});
  return op.apply(formula::Ldexp(), rule<arg1>([](const Tensor& g, const Tensor& n) {
                    return times_power_of_two(g, n);
                  }));
}

Tensor unit_for(const Tensor& size) {
  const int most = std::ilogb(largest_finite(size.dtype())) - 1;
  return times_power_of_two(ones_like(size), clamp(-exponent_of(size), -most, most));
}

Tensor centred(const Tensor& x, const Dims& dims) {
  const Tensor nearly = x - mean(x.detach(), dims, keep);
  return nearly - mean(nearly, dims, keep);
}

Standardized::Standardized(const Tensor& x, const Dims& dims, bool is_centred, double eps) {
  const Tensor high = amax(x.detach(), dims, keep);
  const Tensor low = amin(x.detach(), dims, keep);
  Tensor size = maximum(high, -low);
  if (is_centred) size = where(high == low, 0, size);  // Only eps is left, which must not vanish.
  unit = where(size == 0, 1,
               unit_for(maximum(size, std::min(std::sqrt(eps), largest_finite(x.dtype())))));
  const Tensor scaled = is_centred ? centred(x * unit, dims) : x * unit;
  inverse_deviation = rsqrt(mean(square(scaled), dims, keep) + (unit * eps * unit));
  values = scaled * inverse_deviation;
}

Tensor sum_of_squares(const char* name, const Tensor& x, const Squares& squares) {
  const Op op(name, Location::unknown(), {{"input", x}});
  return op.apply(SumOfSquares{squares, can_look_at(x)})[0];
}

Tensor power_norm(const Tensor& x, const Dims& dims, double p) {
  return Op("norm", Location::unknown(), {{"input", x}}).apply(PowerNorm{dims, p});
}

Tensor product_of_rows(const Tensor& rows) {
  if (!is_floating_point(rows.dtype())) {
    const Op op("prod", Location::unknown(), {{"input", rows}});
    return op.whole(by_halves(rows, [](const Tensor&) { return true; }));
  }
  if (can_look_at(rows)) {
    Tensor plain =
        by_halves(rows, [](const Tensor& level) { return is_known_usual(abs(level.detach())); });
    if (plain.defined()) return plain;
  }
  return Op("prod", Location::unknown(), {{"input", rows}}).apply(ProductOfRows{});
}

}  // namespace spool::detail
