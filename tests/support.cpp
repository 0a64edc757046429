#include "support.hpp"

#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace test {

namespace fs = std::filesystem;

std::vector<Device> devices() {
  const char* chosen = std::getenv("SPOOL_TEST_DEVICE");
  if (chosen != nullptr) return {Device::parse(chosen)};
  return {Device::cpu(), Device::sim()};
}

Device accelerator() { return devices().back(); }

Device other_than(Device device) { return device == Device::cpu() ? Device::sim() : Device::cpu(); }

Reals reals(const Tensor& t) { return t.to_vector<double>(); }

Integers integers(const Tensor& t) { return t.to_vector<std::int64_t>(); }

double error_of(const Tensor& actual, const Reals& expected) {
  const Reals values = reals(actual);
  if (values.size() != expected.size()) return HUGE_VAL;
  double scale = 1;
  double worst = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i] && std::isinf(values[i])) continue;
    if (std::isnan(values[i]) && std::isnan(expected[i])) continue;
    if (!std::isfinite(values[i]) || !std::isfinite(expected[i])) return HUGE_VAL;
    scale = std::max(scale, std::abs(expected[i]));
    worst = std::max(worst, std::abs(values[i] - expected[i]));
  }
  return worst / scale;
}

double error_of(const Tensor& actual, const Tensor& expected) {
  return actual.shape() == expected.shape() ? error_of(actual, reals(expected)) : HUGE_VAL;
}

Tensor pattern(const Shape& shape) {
  return build<double>(shape, [](std::span<double> out) {
    for (std::size_t i = 0; i < out.size(); ++i)
      out[i] = (static_cast<double>(i * 7 % 11) - 4.5) / 4;
  });
}

Tensor noise(const Shape& shape, std::int64_t salt) {
  return build<double>(shape, [&](std::span<double> out) {
    constexpr std::int64_t prime = 2147483647;
    for (std::int64_t i = 0; i < std::ssize(out); ++i) {
      const std::int64_t scaled = (i + (1000 * salt) + 1) * 48271 % prime;
      out[i] = (static_cast<double>(scaled * scaled % prime % 65536) / 32768) - 1;
    }
  });
}

std::map<std::string, Parameter> by_name(const nn::NamedParameters& named) {
  return {named.begin(), named.end()};
}

void fill(nn::Module& model, Device device) {
  model.to(DType::float64);
  std::int64_t salt = 0;
  for (const auto& [name, p] : by_name(model.named_parameters())) {
    const Tensor values = noise(p.shape(), salt++);
    p.assign(p.dim() > 1 ? values / std::sqrt(p.select(0, 0).numel()) : 0.5 + (values / 4));
  }
  model.to(device);
}

Tensor flat(const Tensors& tensors) {
  Tensors parts;
  for (const Tensor& t : tensors)
    parts.push_back(t.to(DType::float64).to(tensors.back().device()).flatten());
  return parts.empty() ? zeros({0}) : cat(parts);
}

Tensor flat(const StateDict& state) {
  Tensors values;
  for (const auto& [key, value] : state) values.push_back(value);
  return flat(values);
}

std::string fixture(const std::string& name) { return SPOOL_SOURCE_DIR "/tests/fixtures/" + name; }

std::string shared_data(const std::string& name) {
  return SPOOL_SOURCE_DIR "/../shared/data/" + name;
}

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

bool exists(const std::string& path) { return fs::exists(path); }

TempDir::TempDir() : path_(fs::temp_directory_path() / "spool-test-XXXXXX") {
  REQUIRE(mkdtemp(path_.data()) != nullptr);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TempDir::operator/(const std::string& name) const {
  const fs::path path = fs::path(path_) / name;
  fs::create_directories(path.parent_path());
  return path;
}

std::size_t TempDir::file_count() const {
  return std::ranges::count_if(fs::recursive_directory_iterator(path_),
                               [](const auto& entry) { return !entry.is_directory(); });
}

MemoryCap::MemoryCap(std::size_t bytes) {
  cpu::empty_cache();
  getrlimit(RLIMIT_AS, &before_);
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit cap = {(pages * sysconf(_SC_PAGESIZE)) + bytes, before_.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &cap) == 0);
}

MemoryCap::~MemoryCap() { setrlimit(RLIMIT_AS, &before_); }

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

std::string check_refusal(const std::type_info& kind, const std::string& part,
                          const std::function<void()>& call, const char* file, int line) {
  INFO("the refusal at ", std::string(file), ":", line);
  CHECK_FALSE(part.empty());
  try {
    call();
  } catch (const Error& error) {
    std::string text = error.what();
    INFO(text);
    // An error with another nested in it is of a class that is named for its kind.
    CHECK(has(typeid(error).name(), kind.name()));
    CHECK_MESSAGE(has(text, part), "expected: ", part);
    CHECK(text.starts_with(error.op()));
    CHECK(std::ranges::count(text, '\n') < 10);
    const std::string place = error.where().file_name();
    CHECK((place.starts_with(SPOOL_SOURCE_DIR "/tests/") ||
           place.starts_with(SPOOL_SOURCE_DIR "/examples/")));
    return text;
  }
  FAIL_CHECK("nothing was thrown");
  return "";
}

}  // namespace test
