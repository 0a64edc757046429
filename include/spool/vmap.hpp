#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "spool/detail/function.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {
struct MappedDimsAccess;
}

/// In options: one dim for all tensors, or a list with one for each, such as `{std::nullopt, 0}`.
class MappedDims {
 public:
  /// Dim 0 of all.
  MappedDims() = default;
  /// The same dim of all.
  template <detail::Integer I>
  MappedDims(I dim) : all_(static_cast<std::int64_t>(dim)) {}
  /// One for each.
  MappedDims(std::initializer_list<std::optional<std::int64_t>> dims);
  /// One for each.
  MappedDims(const std::vector<std::optional<std::int64_t>>& dims);

 private:
  friend struct detail::MappedDimsAccess;

  std::int64_t all_ = 0;
  bool is_list_ = false;
  std::vector<std::int64_t> each_;  ///< `std::nullopt` is the least integer.
};

/// The options of `vmap`.
struct VmapOptions {
  /// The dim of each input that holds the samples, or `std::nullopt` for one that they share. By
  /// default it is 0, as is the next.
  MappedDims in_dims = {};
  /// Where the samples go in each output.
  MappedDims out_dims = {};
  /// The most samples to compute at once, which bounds the memory. By default, all.
  std::optional<std::int64_t> chunk_size = std::nullopt;
};

namespace detail {

Tensors call_mapped(const ListToList& f, const Tensors& inputs, const VmapOptions& options,
                    Location where);

/// What `vmap` returns.
template <class F>
struct Mapped {
  auto operator()(const Tensors& inputs) const {
    return call([&](const Tensors& x) { return call_with_list(*f, x); }, inputs);
  }

  template <std::convertible_to<Tensor>... Inputs>
  auto operator()(const Inputs&... inputs) const {
    return call_with_each(std::index_sequence_for<Inputs...>(), {static_cast<Tensor>(inputs)...});
  }

  template <std::size_t... I>
  auto call_with_each(std::index_sequence<I...> /*each*/, const Tensors& inputs) const {
    return call([&](const Tensors& x) { return call_function(*f, x[I]...); }, inputs);
  }

  template <class Sample>
  auto call(const Sample& sample, const Tensors& inputs) const {
    Tensors outputs =
        call_mapped([&](const Tensors& x) { return as_list(sample(x)); }, inputs, options, where);
    if constexpr (std::same_as<decltype(sample(inputs)), Tensors>) {
      return outputs;
    } else {
      return Tensor(std::move(outputs.front()));
    }
  }

  std::shared_ptr<const F> f;
  VmapOptions options;
  Location where;
};

}  // namespace detail

/// The function that applies `f` to each sample of its inputs and stacks the results, but computes
/// them all at once. It takes tensors one by one, or `Tensors`, and like `f` returns a `Tensor` or
/// `Tensors`. Random ops draw afresh for each sample. It nests with every transform, a `Tape` and
/// itself, and does not change the training mode.
///
/// `f` is called once, on the first sample. If it reads values, as `item` does, or calls a custom
/// op, it is then called for each sample instead. It may not change parameters or buffers, and what
/// it computes must leave it by being returned.
template <class F>
[[nodiscard]] auto vmap(F&& f, const VmapOptions& options = {},
                        Location where = Location::current()) {
  return detail::Mapped<std::decay_t<F>>{detail::keep_function(std::forward<F>(f)), options, where};
}

}  // namespace spool
#pragma GCC visibility pop
