#pragma once

// The built-in optimisers' formulas, written once for all backends. `T` is the number type `Real`
// or a vector of them. `first` and `second` are the optimiser's buffers for this element.

#include <variant>

#include "core/math.hpp"

namespace spool::detail {

struct SgdRule {
  double lr;
  double momentum;
  double share;  ///< Of the gradient in the momentum: 1 at first, then 1 - dampening.
  double weight_decay;
  bool nesterov;

  template <class Real, class T>
  SPOOL_SHARED void apply(T& value, T gradient, T& first, T& /*second*/) const {
    if (weight_decay != 0) gradient += Real(weight_decay) * value;
    if (momentum != 0) {
      first = (Real(momentum) * first) + (Real(share) * gradient);
      gradient = nesterov ? gradient + (Real(momentum) * first) : first;
    }
    value -= Real(lr) * gradient;
  }
};

struct AdamRule {
  double step_size;        ///< lr / (1 - beta1^step)
  double deviation_scale;  ///< 1 / sqrt(1 - beta2^step)
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  double shrink;  ///< AdamW's 1 - lr * weight_decay

  template <class Real, class T>
  SPOOL_SHARED void apply(T& value, T gradient, T& first, T& second) const {
    if (weight_decay != 0) gradient += Real(weight_decay) * value;
    if (shrink != 1) value *= Real(shrink);
    first += Real(1 - beta1) * (gradient - first);
    second = (Real(beta2) * second) + (Real(1 - beta2) * gradient * gradient);
    value -=
        Real(step_size) * first / ((Math<T>::sqrt(second) * Real(deviation_scale)) + Real(eps));
  }
};

struct RmsPropRule {
  double lr;
  double alpha;
  double eps;
  double weight_decay;
  double momentum;

  template <class Real, class T>
  SPOOL_SHARED void apply(T& value, T gradient, T& first, T& second) const {
    if (weight_decay != 0) gradient += Real(weight_decay) * value;
    second = (Real(alpha) * second) + (Real(1 - alpha) * gradient * gradient);
    T move = gradient / (Math<T>::sqrt(second) + Real(eps));
    if (momentum != 0) move = first = (Real(momentum) * first) + move;
    value -= Real(lr) * move;
  }
};

using UpdateRule = std::variant<SgdRule, AdamRule, RmsPropRule>;

}  // namespace spool::detail
