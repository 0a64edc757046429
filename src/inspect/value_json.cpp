#include "inspect/value_json.hpp"

#include "autograd/value_log.hpp"
#include "core/fail.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

using nlohmann::json;

std::string text_of(double number) { return fmt::format("{:.4g}", number); }

json numbers_of(const Tensor& tensor) {
  json numbers = json::array();
  if (is_floating_point(tensor.dtype())) {
    for (const double number : tensor.to_vector<double>()) numbers.push_back(text_of(number));
  } else {
    for (const auto number : tensor.to_vector<std::int64_t>())
      numbers.push_back(std::to_string(number));
  }
  return numbers;
}

/// Computed on the tensor's device, so that only a few numbers are read.
json summary_of(const Tensor& tensor) {
  const Tensor x = tensor.to(DType::float64);
  const auto text = [](const Tensor& number) { return text_of(number.item<double>()); };
  const auto count = [](const Tensor& mask) { return sum(mask).item<std::int64_t>(); };
  json summary = json::array();
  const auto add = [&](const char* name, const std::string& value) {
    summary.push_back(json::array({name, value}));
  };
  add("min", text(amin(x)));
  add("mean", text(mean(x)));
  add("max", text(amax(x)));
  add("norm", text(norm(x)));
  add("zeros", fmt::format("{:.3g}%", 100.0 * static_cast<double>(count(x == 0)) /
                                          static_cast<double>(x.numel())));
  if (const std::int64_t bad = count(!isfinite(x)); bad > 0) add("not finite", std::to_string(bad));
  return summary;
}

}  // namespace

json value_json(const Tensor& tensor) {
  json value = {{"type", describe(tensor.dtype(), tensor.shape())},
                {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
  if (tensor.device() == Device::meta()) return value;
  if (tensor.numel() <= ValueLog::few) {
    value["numbers"] = numbers_of(tensor);
  } else {
    value["summary"] = summary_of(tensor);
  }
  return value;
}

}  // namespace spool::detail
