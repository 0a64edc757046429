#include "autograd/numerics.hpp"

#include <cmath>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "core/backend.hpp"
#include "core/tracing.hpp"
#include "spool/tape.hpp"

namespace spool::detail {
namespace {

Outliers find_nan(const Tensor& t) {
  const TracingPause example;
  return find_outliers(t, {-HUGE_VAL, HUGE_VAL});
}

}  // namespace

bool checks_everywhere() {
  static const bool everywhere = [] {
    const char* value = std::getenv("SPOOL_CHECK_NUMERICS");
    return value != nullptr && std::string_view(value) != "0" && *value != '\0';
  }();
  may_check_everywhere = everywhere;
  return everywhere;
}

bool has_nan(const Tensor& t) {
  return t.defined() && is_floating_point(t.dtype()) && find_nan(t).count > 0;
}

void refuse_nan(const char* name, const Tensor& t, std::vector<Shown> sources) {
  const Outliers found = find_nan(t);
  sources.insert(sources.begin(), {name, t,
                                   fmt::format("{} of {} values {} NaN", found.count, t.numel(),
                                               found.count == 1 ? "is" : "are")});
  fail<ValueError>(
      fmt::format("{}{} is NaN, from values that were not", name,
                  t.dim() == 0 ? "" : to_string(index_of(found.first, t.shape()))),
      {std::move(sources),
       Call::innermost().in_backward
           ? "look at or after this line for an infinite slope, such as sqrt or log at 0"
           : "look for 0 / 0, inf - inf, 0 * inf, or a value outside the op's domain"});
}

bool NumericsPause::is_on() { return scoped_numerics == false; }

NumericsPause::NumericsPause() : outer_(std::exchange(scoped_numerics, false)) {}

NumericsPause::~NumericsPause() { scoped_numerics = outer_; }

}  // namespace spool::detail

namespace spool {

CheckNumerics::CheckNumerics() : outer_(std::exchange(detail::scoped_numerics, true)) {}

CheckNumerics::~CheckNumerics() { detail::scoped_numerics = outer_; }

}  // namespace spool
