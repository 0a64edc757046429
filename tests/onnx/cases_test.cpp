// ONNX's own operator tests, which scripts/check-onnx lays out. Each must pass, be refused at load
// for what Spool lacks, or be listed in differences.txt.

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "onnx/exchange.hpp"

TEST_SUITE_BEGIN("onnx-cases");

namespace {

/// ONNX's own tolerances. Its 16-bit results are rounded at each step, and so get one more place.
bool agrees(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) return false;
  if (!is_floating_point(actual.dtype())) return integers(actual) == integers(expected);
  const double rtol =
      actual.dtype() == DType::bfloat16 ? 0x1p-6 : (actual.dtype() == DType::float16 ? 2e-3 : 1e-3);
  return std::ranges::equal(reals(actual), reals(expected), [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           (std::isfinite(b) && std::abs(a - b) <= 1e-7 + (rtol * std::abs(b)));
  });
}

/// "passed", "unsupported", or else what went wrong.
std::string outcome_of(const std::string& stem) {
  const Device device = devices().front();
  try {
    const onnx::Model model = onnx::load(stem + ".onnx", {device});
    const exchange::Trial trial = exchange::trials_of(stem, device).at(0);
    return std::ranges::equal(model(trial.inputs), trial.outputs, agrees) ? "passed"
                                                                          : "other values";
  } catch (const Error& error) {
    return has(error.what(), "needs what Spool lacks") || has(error.what(), "has opset")
               ? "unsupported"
               : error.what();
  }
}

}  // namespace

TEST_CASE("each of ONNX's cases passes, or is refused at load" * doctest::skip()) {
  const std::string listed = read_file(SPOOL_SOURCE_DIR "/tests/onnx/differences.txt");
  const std::map<std::string, int> passing = {{"node", 1176}, {"pytorch-converted", 81}};
  for (const auto& [folder, expected] : passing) {
    std::map<std::string, int> counts;
    for (const std::string& stem :
         exchange::models_in(exchange::folder_in("SPOOL_ONNX_CASES") + "/" + folder)) {
      const std::string name = std::filesystem::path(stem).filename();
      const std::string outcome = outcome_of(stem);
      const bool differs = outcome != "passed" && outcome != "unsupported";
      CHECK_MESSAGE(differs == has(listed, "\n" + name + "\n"), name, ": ", outcome);
      ++counts[differs ? "different" : outcome];
    }
    CHECK(counts["passed"] == expected);
    fmt::print("{} on {}: {} pass, {} are refused at load, {} differ\n", folder, devices().front(),
               counts["passed"], counts["unsupported"], counts["different"]);
  }
}

TEST_SUITE_END();
