#pragma once

#include <doctest/doctest.h>

#include <sys/resource.h>
#include <cstdint>
#include <functional>
#include <ostream>
#include <spool/spool.hpp>
#include <string>
#include <vector>

using namespace spool;

namespace test {

using Reals = std::vector<double>;
using Integers = std::vector<std::int64_t>;

constexpr TensorOptions f64 = {.dtype = DType::float64};

/// The devices under test: the one that SPOOL_TEST_DEVICE names, or else `cpu` and `sim`.
std::vector<Device> devices();
/// The one of them that is not the host.
Device accelerator();
/// A usable device that is not `device`.
Device other_than(Device device);

Reals reals(const Tensor& t);
Integers integers(const Tensor& t);

/// The largest difference, relative to the largest expected value or to 1 if that is more. It is
/// infinite if shapes differ, or NaNs or infinities are not in the same places.
double error_of(const Tensor& actual, const Tensor& expected);
double error_of(const Tensor& actual, const Reals& expected);

/// Fixed float64 values that the fixture scripts compute too.
Tensor pattern(const Shape& shape);
Tensor noise(const Shape& shape, std::int64_t salt);

/// Makes a model float64, gives its parameters fixed values as the fixture scripts do, and moves
/// it.
void fill(nn::Module& model, Device device);
std::map<std::string, Parameter> by_name(const nn::NamedParameters& named);
/// All values end to end, as float64.
Tensor flat(const Tensors& tensors);
Tensor flat(const StateDict& state);

/// The path of a file in tests/fixtures, or in the real data beside the checkout.
std::string fixture(const std::string& name);
std::string shared_data(const std::string& name);
std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);
bool exists(const std::string& path);

/// A folder that is removed afterwards.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  /// A path inside it, whose folders exist.
  std::string operator/(const std::string& name) const;
  [[nodiscard]] std::size_t file_count() const;

 private:
  std::string path_;
};

/// Sets the thread count for a scope.
class Threads {
 public:
  explicit Threads(int count) : before_(get_num_threads()) { set_num_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { set_num_threads(before_); }

 private:
  int before_;
};

/// For a scope, the system refuses to give the process more than `bytes` of new address space.
class MemoryCap {
 public:
  explicit MemoryCap(std::size_t bytes);
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap();

 private:
  rlimit before_{};
};

bool has(const std::string& text, const std::string& part);

/// Checks that `call` throws an error of this kind, of at most 10 lines, that points into a test
/// file and contains `part`. Returns its text.
std::string check_refusal(const std::type_info& kind, const std::string& part,
                          const std::function<void()>& call, const char* file, int line);

}  // namespace test

#define REFUSES(Kind, part, ...) \
  test::check_refusal(           \
      typeid(Kind), part, [&] { static_cast<void>(__VA_ARGS__); }, __FILE__, __LINE__)

/// Puts a test in a suite named for the real data that it reads, which CTest skips without that.
#define NEEDS_DATA(name) \
  doctest::test_suite(name) * doctest::skip(!test::exists(test::shared_data(name)))

using namespace test;
