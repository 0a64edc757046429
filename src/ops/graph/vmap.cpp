// The public `vmap`: it refuses misuse, and moves the mapped dims to the front and back again.

#include "spool/vmap.hpp"

#include "core/fail.hpp"
#include "core/tracing.hpp"
#include "ops/graph/mapping.hpp"

namespace spool {

constexpr std::int64_t shared_input = INT64_MIN;

MappedDims::MappedDims(std::initializer_list<std::optional<std::int64_t>> dims)
    : MappedDims(std::vector(dims)) {}

MappedDims::MappedDims(const std::vector<std::optional<std::int64_t>>& dims) : is_list_(true) {
  each_.reserve(dims.size());
  for (const auto& dim : dims) each_.push_back(dim.value_or(shared_input));
}

}  // namespace spool

namespace spool::detail {

struct MappedDimsAccess {
  static std::vector<std::int64_t> listed(const MappedDims& dims, std::size_t count) {
    return dims.is_list_ ? dims.each_ : std::vector(count, dims.all_);
  }
};

namespace {

/// One dim for each of `count` tensors.
std::vector<std::int64_t> dims_for(const MappedDims& dims, std::size_t count, const char* name,
                                   const char* what) {
  std::vector<std::int64_t> each = MappedDimsAccess::listed(dims, count);
  if (each.size() == count) return each;
  fail<ValueError>(fmt::format("{} lists {} dim{}, but the function has {} {}{}", name, each.size(),
                               each.size() == 1 ? "" : "s", count, what, count == 1 ? "" : "s"),
                   {.fix = "give one for each, or one number with no braces for all"});
}

Samples checked_samples(const Tensors& inputs, const VmapOptions& options) {
  if (options.chunk_size && *options.chunk_size < 1)
    fail<ValueError>(fmt::format("chunk_size is {}, but must be at least 1", *options.chunk_size));
  Samples samples = {.inputs = inputs, .chunk_size = options.chunk_size};
  std::optional<Shown> first;
  for (const std::int64_t given : dims_for(options.in_dims, inputs.size(), "in_dims", "input")) {
    const std::size_t i = samples.is_mapped.size();
    samples.is_mapped.push_back(given != shared_input);
    if (given == shared_input) continue;
    const Tensor& t = inputs[i];
    const Shown shown = {fmt::format("inputs[{}]", i), t};
    if (!t.defined()) fail<ValueError>(fmt::format("{} is undefined", shown.name));
    if (is_stamped(t)) Tracing::require_open(shown.name.c_str(), t);
    constexpr const char* fix = "for an input that all samples share, put std::nullopt in .in_dims";
    if (given < -t.dim() || given >= t.dim())
      fail<ShapeError>(fmt::format("{} has no dim {} to map", shown.name, given), {{shown}, fix});
    samples.inputs[i] = moved_dim(t, resolve_dim(given, t.dim(), t), 0);
    if (first && t.size(given) != samples.size) {
      fail<ShapeError>(fmt::format("{} has {} samples but {} has {}", first->name, samples.size,
                                   shown.name, t.size(given)),
                       {{*first, shown}, fix});
    }
    samples.size = t.size(given);
    if (!first) first = shown;
  }
  if (!first) fail<ValueError>("no input is mapped, so there are no samples");
  return samples;
}

}  // namespace

Tensors call_mapped(const ListToList& f, const Tensors& inputs, const VmapOptions& options,
                    Location where) {
  const Call call("vmap", where);
  Tensors outputs = map_samples(f, checked_samples(inputs, options));
  const auto dims = dims_for(options.out_dims, outputs.size(), "out_dims", "output");
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (dims[k] == shared_input)
      fail<ValueError>("out_dims holds std::nullopt, but every output is mapped");
    Tensor& t = outputs[k];
    if (t.defined()) t = moved_dim(t, 0, resolve_dim(dims[k], t.dim(), t));
  }
  return outputs;
}

}  // namespace spool::detail
