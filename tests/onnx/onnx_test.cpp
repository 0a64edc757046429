// ONNX's own operator tests, which scripts/check-onnx exports and then runs this on. A case counts
// if Spool has all of its ops. It must then pass, or fall under a line of excluded.txt.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "onnx/node.hpp"

TEST_SUITE_BEGIN("onnx");

namespace onnx {

Tensor Node::attribute(const std::string& name) {
  asked.insert(name);
  return attributes.contains(name) ? attributes.at(name) : Tensor();
}

std::int64_t Node::integer(const std::string& name, std::int64_t otherwise) {
  return attribute(name).defined() ? attribute(name).item<std::int64_t>() : otherwise;
}

double Node::real(const std::string& name, double otherwise) {
  return attribute(name).defined() ? attribute(name).item<double>() : otherwise;
}

std::string Node::text(const std::string& name, const std::string& otherwise) {
  asked.insert(name);
  return texts.contains(name) ? texts.at(name) : otherwise;
}

Integers Node::list(const std::string& name, std::size_t input, const Integers& otherwise) {
  const Tensor given = attribute(name).defined() ? attribute(name) : (*this)[input];
  return given.defined() ? integers(given) : otherwise;
}

namespace {

std::vector<std::string> fields(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// The entries of a map whose keys start with `prefix`, without it.
template <class Map>
Map under(const Map& map, const std::string& prefix) {
  Map found;
  for (const auto& [key, value] : map) {
    if (key.starts_with(prefix)) found.emplace(key.substr(prefix.size()), value);
  }
  return found;
}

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

Tensors run_node(const Translations& ops, Node& node) {
  Tensors results;
  try {
    results = ops.at(node.op)(node);
  } catch (const ValueError& error) {
    if (has(error.what(), "does not count from the end"))
      throw Excluded("difference Negative values in an index tensor");
    if (has(error.what(), "no values to reduce"))
      throw Excluded("difference Mean or max of nothing");
    throw;
  }
  for (const auto& [name, value] : node.attributes) {
    if (!node.asked.contains(name)) node.lacks(name);
  }
  for (const auto& [name, value] : node.texts) {
    if (!node.asked.contains(name)) node.lacks(name);
  }
  return results;
}

/// False if Spool lacks one of the case's ops.
bool run_case(const Translations& ops, const std::string& path, Device device) {
  const auto metadata = io::load_metadata(path);
  const std::vector<std::string> lines = fields(metadata.at("nodes"), '\n');
  if (!std::ranges::all_of(
          lines, [&](const std::string& line) { return ops.contains(fields(line, '\t')[0]); }))
    return false;
  if (metadata.contains("dtype")) throw Excluded("dtype " + metadata.at("dtype"));

  const StateDict stored = io::load(path, {.device = device});
  StateDict values = under(stored, "value/");
  std::string may_differ;
  for (std::size_t number = 0; number < lines.size(); ++number) {
    const std::vector<std::string> parts = fields(lines[number], '\t');
    Node node;
    node.op = parts[0];
    node.device = device;
    node.outputs = fields(parts[2], ',');
    node.attributes = under(stored, fmt::format("{}/", number));
    node.texts = under(metadata, fmt::format("{}/", number));
    for (const std::string& name : fields(parts[1], ','))
      node.inputs.push_back(name.empty() ? Tensor() : values.at(name));
    const Tensors results = run_node(ops, node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.wants(i)) values[node.outputs[i]] = results.at(i);
    }
    if (may_differ.empty()) may_differ = node.may_differ;
  }
  for (const auto& [name, expected] : under(stored, "expected/")) {
    if (agrees(values.at(name), expected)) continue;
    if (!may_differ.empty()) throw Excluded(may_differ);
    throw std::runtime_error(
        fmt::format("{} is\n{}\nbut should be\n{}", name, values.at(name), expected));
  }
  return true;
}

/// How many cases each reason should exclude.
std::map<std::string, int> listed_exclusions() {
  std::map<std::string, int> listed;
  for (const std::string& line :
       fields(read_file(SPOOL_SOURCE_DIR "/tests/onnx/excluded.txt"), '\n')) {
    if (line.empty() || line[0] == '#') continue;
    std::size_t end = 0;
    const int count = std::stoi(line, &end);
    listed[line.substr(end + 1)] = count;
  }
  return listed;
}

}  // namespace

TEST_CASE("every case of an op that Spool has passes, or is excluded for a listed reason" *
          doctest::skip()) {
  const char* root = std::getenv("SPOOL_ONNX_CASES");
  REQUIRE(root != nullptr);
  Translations ops = math_ops();
  ops.merge(shape_ops());
  ops.merge(layer_ops());

  std::map<std::string, int> excluded;
  const std::map<std::string, int> passing = {{"node", 1061}, {"pytorch-converted", 75}};
  for (const auto& [folder, expected] : passing) {
    std::map<std::string, int> counts;
    for (const auto& file :
         std::filesystem::directory_iterator(std::filesystem::path(root) / folder)) {
      try {
        ++counts[run_case(ops, file.path(), devices().front()) ? "passed" : "absent"];
      } catch (const Excluded& reason) {
        ++counts["excluded"];
        ++excluded[reason.what()];
      } catch (const std::exception& error) {
        ++counts["failed"];
        FAIL_CHECK(file.path().stem().string(), ": ", std::string(error.what()));
      }
    }
    CHECK(counts["passed"] == expected);
    fmt::print("{} on {}: {} passed, {} failed, {} excluded, {} need an op that Spool lacks\n",
               folder, devices().front(), counts["passed"], counts["failed"], counts["excluded"],
               counts["absent"]);
  }
  std::map<std::string, int> listed = listed_exclusions();
  for (const auto& [reason, count] : listed) excluded.try_emplace(reason, 0);
  for (const auto& entry : excluded)
    CHECK_MESSAGE(listed[entry.first] == entry.second, entry.second, " ", entry.first);
}

}  // namespace onnx

TEST_SUITE_END();
