#pragma once

// The curves of the report's page: SVG elements that fill their width and keep their text's size.

#include <cstdint>
#include <string>
#include <vector>

#include "report/report.hpp"

namespace spool::segment {

std::string loss_curve(const std::vector<double>& losses);
/// Over `steps` steps, with a mark at `kept_step`.
std::string validation_curve(const std::vector<Validation>& validations, std::int64_t steps,
                             std::int64_t kept_step);

}  // namespace spool::segment
