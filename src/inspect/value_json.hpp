#pragma once

#include <nlohmann/json.hpp>

#include "spool/tensor.hpp"

namespace spool::detail {

/// A tensor for the page: `type` and `shape`, and then `numbers` if it is small, or a `summary` of
/// name and number pairs. Numbers are text, since JSON has no NaN. `meta` gives neither.
nlohmann::json value_json(const Tensor& tensor);

}  // namespace spool::detail
