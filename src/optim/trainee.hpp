#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "core/cell.hpp"
#include "spool/state_dict.hpp"

namespace spool::detail {

/// A parameter as one optimiser holds it. While this lives, the parameter counts as owned.
struct Trainee {
  Trainee(std::string name, Parameter parameter, std::size_t group)
      : name(std::move(name)), parameter(std::move(parameter)), group(group) {
    ++cell_of(this->parameter).optimizers;
  }
  Trainee(Trainee&&) noexcept = default;
  Trainee(const Trainee&) = delete;
  Trainee& operator=(const Trainee&) = delete;
  Trainee& operator=(Trainee&&) = delete;
  ~Trainee() {
    if (parameter.defined()) --cell_of(parameter).optimizers;
  }

  std::string name;
  Parameter parameter;
  std::size_t group;
  StateDict state;
  std::int64_t steps = 0;
  std::optional<DType>
      stepped_as;  ///< The parameter's dtype when the state was made, if that is known.
};

/// Refuses an option that is not a finite number from 0 up to but not including `limit`.
void require_option(const char* name, double value, double limit = HUGE_VAL);

/// Refuses an `eps` that would not keep a divisor above 0.
void require_eps(double eps);

}  // namespace spool::detail
