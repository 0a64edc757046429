#pragma once

#include <initializer_list>
#include <optional>

#include "spool/detail/function.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {

void run_checkpointed(const std::function<void(const Tensors&)>& first,
                      std::function<void(const Tensors&)> again, const Tensors& inputs,
                      Location where);

/// `apply(f, inputs)`, checkpointed.
template <class F, class Apply>
auto checkpointed(F&& f, Apply apply, const Tensors& inputs, Location where) {
  const auto kept = keep_function(std::forward<F>(f));
  std::optional<decltype(apply(*kept, inputs))> result;
  run_checkpointed([&](const Tensors& x) { result.emplace(apply(*kept, x)); },
                   [kept, apply](const Tensors& x) { static_cast<void>(apply(*kept, x)); }, inputs,
                   where);
  return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace detail

/// `f(input)`, of which the open tapes keep only the input. The reverse sweep runs `f` again, with
/// the same modes, random draws and buffers, and updates no buffer twice. Gradients are the same
/// bits as without it, for the parameters that `f` reads and the tensors that it captures too.
///
/// `f` is copied, and a module is referred to. What it refers to must last, unchanged, until the
/// sweep, so capture local variables by value. A second run with another graph or other values
/// throws `TapeError`.
template <class F>
[[nodiscard]] auto checkpoint(F&& f, const Tensor& input, Location where = Location::current()) {
  const auto apply = [](const auto& g, const Tensors& x) {
    return detail::call_function(g, x.front());
  };
  return detail::checkpointed(std::forward<F>(f), apply, {input}, where);
}

/// The same for an `f` that takes `Tensors`, or the tensors one by one. It may return any type.
template <class F>
[[nodiscard]] auto checkpoint(F&& f, const Tensors& inputs, Location where = Location::current()) {
  const auto apply = [](const auto& g, const Tensors& x) { return detail::call_with_list(g, x); };
  return detail::checkpointed(std::forward<F>(f), apply, inputs, where);
}
template <class F>
[[nodiscard]] auto checkpoint(F&& f, std::initializer_list<Tensor> inputs,
                              Location where = Location::current()) {
  return checkpoint(std::forward<F>(f), Tensors(inputs), where);
}

}  // namespace spool
#pragma GCC visibility pop
