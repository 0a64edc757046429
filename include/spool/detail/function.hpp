#pragma once

// How the transforms call a user's lambda, function or module.

#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

/// A module is given no line, so that errors cite the user's and not this header's.
template <class F, class... Args>
auto call_function(F& f, const Args&... args) {
  if constexpr (requires { f.training(); }) {
    return f(args..., Location::unknown());
  } else {
    return f(args...);
  }
}

void require_input_count(std::size_t taken, std::size_t given);

/// Passes the tensors as one list if `f` takes that, and otherwise one by one.
template <std::size_t... I, class F>
auto call_with_list(F& f, const Tensors& inputs) {
  if constexpr (sizeof...(I) == 0 && std::is_invocable_v<F&, const Tensors&>) {
    return call_function(f, inputs);
  } else if constexpr (sizeof...(I) > 0 && requires { f(inputs[I]...); }) {
    require_input_count(sizeof...(I), inputs.size());
    return call_function(f, inputs[I]...);
  } else {
    static_assert(sizeof...(I) < 8,
                  "the function must take a std::vector<Tensor>, or up to 8 Tensors");
    if constexpr (sizeof...(I) < 8) return call_with_list<I..., sizeof...(I)>(f, inputs);
  }
}

/// `f` for later: a copy, or else what it was moved into, or else (a module) a reference.
template <class F>
std::shared_ptr<const std::decay_t<F>> keep_function(F&& f) {
  if constexpr (std::is_constructible_v<std::decay_t<F>, F>) {
    return std::make_shared<const std::decay_t<F>>(std::forward<F>(f));
  } else {
    return {std::shared_ptr<void>(), std::addressof(f)};
  }
}

using Function = std::function<Tensor(const Tensors&)>;
using ListToList = std::function<Tensors(const Tensors&)>;

template <class Result>
Tensors as_list(Result result) {
  if constexpr (std::is_same_v<Result, Tensors>) {
    return result;
  } else {
    return {std::move(result)};
  }
}

}  // namespace spool::detail

namespace spool {

/// In a signature: pass anything that can be called with a `Tensor`, and returns one.
class UnaryFunction {
 public:
  /// Refers to `f`, for the length of the call that it is passed to.
  template <class F>
  UnaryFunction(const F& f)
      : call_([&f](const Tensors& x) -> Tensor { return detail::call_function(f, x.front()); }) {}

  /// Calls it.
  Tensor operator()(const Tensors& inputs) const { return call_(inputs); }

 private:
  detail::Function call_;
};

/// In a signature: pass anything that can be called with `Tensors`, or with the tensors one by one,
/// and returns a `Tensor`.
class ListFunction {
 public:
  /// Refers to `f`, for the length of the call that it is passed to.
  template <class F>
  ListFunction(const F& f)
      : call_([&f](const Tensors& x) -> Tensor { return detail::call_with_list(f, x); }) {}

  /// Calls it.
  Tensor operator()(const Tensors& inputs) const { return call_(inputs); }

 private:
  detail::Function call_;
};

}  // namespace spool
#pragma GCC visibility pop
