#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spool/format.hpp"
#include "spool/nn/module.hpp"

#pragma GCC visibility push(default)
namespace spool::nn {

/// The options of `summary`.
struct SummaryOptions {
  /// The input's. By default that of the first parameter, or `int64` if the first layer is an
  /// `Embedding`.
  std::optional<DType> dtype = std::nullopt;
};

/// What `summary` finds. Printed, it is a table. Memory leaves out the kernels' working space.
struct [[nodiscard]] Summary {
  /// One call of one layer.
  struct Row {
    std::string name;              ///< Its path in the model.
    std::string type;              ///< Its class.
    int depth = 0;                 ///< How many calls it is within.
    std::vector<Shape> outputs;    ///< None if its result is of a type that cannot be looked into.
    std::size_t output_bytes = 0;  ///< The size of all that it returned.
    std::int64_t parameters = 0;   ///< Those of its children too.
  };

  std::vector<Row> rows;                  ///< In the order of the calls.
  std::int64_t parameters = 0;            ///< A count of numbers, with tied ones counted once.
  std::int64_t trainable_parameters = 0;  ///< Those that are not frozen.
  std::size_t state_bytes = 0;            ///< Parameters and buffers.
  std::size_t inference_bytes = 0;        ///< The peak of a plain call, with the state and input.
  /// The peak of a call and its backward pass, with the gradients but with no optimiser's state.
  /// None if there is nothing to train, or training is refused, as batch norm refuses one sample.
  std::optional<std::size_t> training_bytes;
};

/// The table.
[[nodiscard]] std::string to_string(const Summary& summary);

}  // namespace spool::nn

namespace spool::detail {

template <>
inline constexpr bool is_printable<nn::Summary> = true;

/// `call` runs the model on `meta` tensors like the examples.
nn::Summary summarize(const nn::Module& model, const std::function<Tensors(const Tensors&)>& call,
                      const Tensors& examples, Location where);
Tensor example_input(const nn::Module& model, const Shape& shape, const nn::SummaryOptions& options,
                     Location where);

}  // namespace spool::detail

namespace spool::nn {

/// Runs `model` on `Device::meta()`, wherever it is and without changing it, to find its shapes and
/// memory for inputs like these. It resets the peak of `meta::memory_stats`.
template <std::derived_from<Module> M, std::convertible_to<Tensor>... More>
Summary summary(const M& model, const TensorArg& example, const More&... more) {
  const auto call = [&](const Tensors& inputs) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return detail::outputs_of(model(inputs[0], inputs[I + 1]..., Location::unknown()));
    }(std::index_sequence_for<More...>());
  };
  return detail::summarize(model, call, {*example.tensor, more...}, example.where);
}

/// The same for one input, whose shape includes the batch.
template <std::derived_from<Module> M>
Summary summary(const M& model, const Shape& input_shape, const SummaryOptions& options = {},
                Location where = Location::current()) {
  const auto call = [&](const Tensors& inputs) {
    return detail::outputs_of(model(inputs[0], Location::unknown()));
  };
  return detail::summarize(model, call, {detail::example_input(model, input_shape, options, where)},
                           where);
}

using spool::operator<<;

}  // namespace spool::nn

/// @cond
template <>
struct fmt::formatter<spool::nn::Summary> : spool::detail::PlainFormatter<spool::nn::Summary> {};
/// @endcond
#pragma GCC visibility pop
