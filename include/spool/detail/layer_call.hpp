#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "spool/detail/call.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {
struct ModeRule;
}

#pragma GCC visibility push(default)
namespace spool::nn {
class Module;
}

namespace spool::detail {

struct CallLog;

/// The tensors that stand for a layer's result, in the kinds of result that can be looked into.
template <class Result>
Tensors outputs_of(const Result& result) {
  Tensors found;
  if constexpr (std::is_same_v<Result, Tensor>) {
    if (result.defined()) found.push_back(result);
  } else if constexpr (requires { result.output; }) {
    found = outputs_of(result.output);
  } else if constexpr (requires { result.h; }) {
    found = outputs_of(result.h);
  } else {
    [[maybe_unused]] const auto add = [&](const auto&... parts) {
      for (const Tensors& more : {Tensors(), outputs_of(parts)...})
        found.insert(found.end(), more.begin(), more.end());
    };
    if constexpr (std::is_same_v<Result, Tensors>) {
      for (const Tensor& part : result) add(part);
    } else if constexpr (requires { std::tuple_size<Result>::value; }) {
      std::apply(add, result);
    }
  }
  return found;
}

/// Marks the call of a layer, for as long as it lives: for errors, tapes, modes and `summary`.
class LayerCall {
 public:
  LayerCall(const nn::Module& module, Location where);
  LayerCall(const LayerCall&) = delete;
  LayerCall& operator=(const LayerCall&) = delete;
  ~LayerCall();

  template <class Result>
  void show(const Result& result) const {
    if (log_ != nullptr) note(outputs_of(result));
    if constexpr (std::is_same_v<Result, Tensor>) {
      if (outer_ == nullptr) finish(result);
    } else if (outer_ == nullptr) {
      for (const Tensor& output : outputs_of(result)) finish(output);
    }
  }

 private:
  friend struct ModeRule;

  void note(const Tensors& outputs) const;
  /// Writes any values that were left for the next op to fuse with.
  static void finish(const Tensor& output);

  Call call_;
  const nn::Module& module_;
  const LayerCall* outer_ = nullptr;
  CallLog* log_;
  std::size_t row_ = 0;
};

}  // namespace spool::detail
#pragma GCC visibility pop
