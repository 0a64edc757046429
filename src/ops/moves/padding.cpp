#include <algorithm>

#include "ops/primitive.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool {

using namespace detail;

namespace {

/// The part of `padded` that is not border, for amounts that are not negative.
Tensor interior(Tensor padded, const Dims& padding) {
  for (std::int64_t i = 0; i < std::ssize(padding); i += 2) {
    const std::int64_t dim = -1 - (i / 2);
    padded = padded.slice(dim, padding[i], padded.size(dim) - padding[i + 1]);
  }
  return padded;
}

struct Pad {
  Tensor run(const Op& op) const {
    const Tensor& x = op[0];
    Shape shape = x.shape();
    for (std::int64_t i = 0; i < std::ssize(padding); ++i) shape[-1 - (i / 2)] += padding[i];
    Tensor out = op.allocate(shape, x.dtype(), memory_order(x));
    launch(kernel::Fill{value, out});
    launch(kernel::Copy{x, interior(out, padding)});
    return out;
  }
  void vjp(Step& step) const { step.give(0, interior(std::move(step.gradient), padding)); }
  Tensors batch(Batch& batch) const { return batch.apply(*this); }
  [[nodiscard]] Attributes attributes() const { return named("padding", padding, "value", value); }

  Dims padding;
  Scalar value;
};

/// Extends one dim with its own edge or mirror image.
Tensor pad_from_edges(const Tensor& input, std::int64_t dim, std::int64_t before,
                      std::int64_t after, PadMode mode) {
  const std::int64_t size = input.size(dim);
  if (before == 0 && after == 0) return input;
  if (size == 0 || (mode == PadMode::reflect && std::max(before, after) >= size)) {
    fail<ShapeError>(
        fmt::format("dim {} has size {}, too small to {} {} elements", dim, size,
                    mode == PadMode::reflect ? "reflect" : "replicate", std::max(before, after)),
        {.tensors = {{"input", input}}});
  }
  if (mode == PadMode::reflect) {
    return cat({flip(input.slice(dim, 1, before + 1), dim), input,
                flip(input.slice(dim, size - 1 - after, size - 1), dim)},
               dim);
  }
  const auto repeated = [&](std::int64_t index, std::int64_t count) {
    Shape shape = input.shape();
    shape[dim] = count;
    return input.slice(dim, index, index + 1).expand(shape);
  };
  return cat({repeated(0, before), input, repeated(size - 1, after)}, dim);
}

}  // namespace

Tensor pad(const Tensor& input, const Dims& padding, const PadOptions& options, Location where) {
  const Op op("pad", where, {{"input", input}});
  if (padding.size() % 2 != 0 || std::ssize(padding) > 2 * input.dim()) {
    op.fail<ShapeError>(fmt::format("padding {} must be (before, after) pairs, for at most {} dims",
                                    padding, input.dim()));
  }
  if (options.mode != PadMode::constant && options.value.to<double>() != 0) {
    op.fail<ValueError>("value is used only by PadMode::constant");
  }
  // Grow first and crop afterwards, so that a border may come from what is cropped.
  Dims grown = padding;
  Dims cropped = padding;
  for (std::int64_t i = 0; i < std::ssize(padding); ++i) {
    constexpr std::int64_t most = std::int64_t{1} << 59;
    if (padding[i] > most || padding[i] < -most)
      op.fail<ShapeError>(fmt::format("padding {} is too large", padding));
    grown[i] = std::max<std::int64_t>(padding[i], 0);
    cropped[i] = grown[i] - padding[i];
    if (i % 2 == 1 && cropped[i - 1] + cropped[i] > input.size(-1 - (i / 2))) {
      op.fail<ShapeError>(
          fmt::format("padding {} crops more than dim {} has", padding, input.dim() - 1 - (i / 2)));
    }
  }
  require_fits("value", options.value, input.dtype());
  Tensor out = options.mode == PadMode::constant ? op.apply(Pad{grown, options.value}) : input;
  for (std::int64_t i = 0; options.mode != PadMode::constant && i < std::ssize(padding); i += 2) {
    out = pad_from_edges(out, input.dim() - 1 - (i / 2), grown[i], grown[i + 1], options.mode);
  }
  constexpr std::array modes = {"constant", "reflect", "replicate"};
  return op.whole(grown == padding ? out : interior(out, cropped), "",
                  modes.at(static_cast<std::size_t>(options.mode)), "padding", padding, "value",
                  options.value);
}

}  // namespace spool
