#include <cmath>
#include <sstream>

#include "support.hpp"

TEST_SUITE_BEGIN("io");

TEST_CASE("tensors print aligned, with their dtype, shape and device") {
  CHECK(fmt::format("{}", tensor<float>({1.5, -20, NAN, 0}, {2, 2}).to(Device::sim())) ==
        "[[  1.5000, -20.0000],\n"
        " [     nan,   0.0000]] float32[2, 2] on sim:0");
  CHECK(fmt::format("{:.2f}", full({}, 0.125)) == "0.12 float32[] on cpu");
  CHECK(fmt::format("{}", tensor<double>({1e-9, 2})) ==
        "[1.0000e-09, 2.0000e+00] float64[2] on cpu");
  CHECK(fmt::format("{}", arange(2) > 0) == "[false,  true] boolean[2] on cpu");
  CHECK(fmt::format("{}", arange(2).reshape({2, 1, 1})) ==
        "[[[0]],\n\n [[1]]] int64[2, 1, 1] on cpu");
  CHECK(fmt::format("{} {}", zeros({0, 3}), Tensor()) == "[] float32[0, 3] on cpu undefined");
  CHECK(fmt::format("{}", Parameter("w", ones({2}))) == "w = [1., 1.] float32[2] on cpu");
}

TEST_CASE("large tensors show their edges, and long rows wrap") {
  CHECK(to_string(arange(2000)) == "[   0,    1,    2, ..., 1997, 1998, 1999] int64[2000] on cpu");
  CHECK(std::ranges::count(to_string(ones({1, 1}).expand({1'000'000, 1'000'000})), '\n') == 6);
  CHECK(to_string(arange(100)).find('\n') <= 100);
}

TEST_CASE("streams work too") {
  std::ostringstream out;
  out << Shape(2, 3) << ' ' << DType::bfloat16 << ' ' << Device::cuda(1) << ' ' << full({}, 3);
  CHECK(out.str() == "[2, 3] bfloat16 cuda:1 3 int64[] on cpu");
}

TEST_SUITE_END();
