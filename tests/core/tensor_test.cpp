#include <array>
#include <cmath>
#include <memory>

#include "support.hpp"

TEST_SUITE_BEGIN("core");

TEST_CASE("values go in and come out in row-major order") {
  const Tensor t = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK(t.shape() == Shape(2, 3));
  CHECK(t.strides() == Shape(3, 1));
  CHECK(t.size(-1) == 3);
  CHECK(t.data<float>()[4] == 5);
  CHECK(t.transpose(0, 1).to(accelerator()).to_vector<int>() == std::vector{1, 4, 2, 5, 3, 6});
  CHECK(tensor<double>({7}, {}).item<std::size_t>() == 7);
  CHECK(tensor(std::vector{true, false}).to_vector<bool>() == std::vector{true, false});
  CHECK(tensor<int>({1, 2}, {2}, {DType::float16, Device::sim(1)}).device() == Device::sim(1));
  CHECK(zeros({std::size_t{2}, 3, std::uint8_t{0}}).numel() == 0);
  CHECK(zeros(std::vector<int>{2, 3}).shape() == Shape(2, 3));
  CHECK(full({}, (std::int64_t{1} << 60) + 1).item<std::int64_t>() == (std::int64_t{1} << 60) + 1);
  REFUSES(ShapeError, "3 values were given, but shape [2, 2] holds 4",
          tensor<float>({1, 2, 3}, {2, 2}));
}

TEST_CASE("arange counts as Python's range does") {
  CHECK(integers(arange(4)) == Integers{0, 1, 2, 3});
  CHECK(integers(arange(5, 0, -2)) == Integers{5, 3, 1});
  CHECK(reals(arange(0, 1, 0.25)) == Reals{0, 0.25, 0.5, 0.75});
  CHECK(arange(0, 1, 0.25).dtype() == DType::float32);
  CHECK(arange(2, 2).numel() == 0);
  REFUSES(ValueError, "do not lead", arange(0, 5, -1));
  REFUSES(ValueError, "do not lead", arange(0, 5, 0));
  REFUSES(ValueError, "uint8 cannot hold", arange(300, {.dtype = DType::uint8}));
}

TEST_CASE("an rvalue vector is adopted, an lvalue is copied, and a refusal leaves it whole") {
  std::vector<float> values = {1, 2, 3};
  const Tensor copied = tensor(values, {3});
  values[0] = 9;
  CHECK(reals(copied) == Reals{1, 2, 3});
  REFUSES(ShapeError, "holds 4", tensor(std::move(values), {4}));
  const float* memory = values.data();
  const Tensor adopted = tensor(std::move(values), {3});
  CHECK(adopted.data<float>().data() == memory);
  CHECK(reals(adopted) == Reals{9, 2, 3});
}

TEST_CASE("borrowed memory is read in place, never written, and kept alive by its owner") {
  auto memory = std::make_shared<std::array<float, 6>>(std::array<float, 6>{1, -2, 3, -4, 5, -6});
  const std::weak_ptr<void> alive = memory;
  CHECK(reals(relu(borrow(std::span(*memory), {6}))) == Reals{1, 0, 3, 0, 5, 0});
  REFUSES(ShapeError, "needs 8 values, but the span has 6",
          borrow(std::span(*memory), {2, 3}, {.strides = {1, 3}}));
  Tensor columns = borrow(std::span(*memory), {2, 3}, {.strides = {1, 2}, .owner = memory});
  (*memory)[0] = 10;
  memory.reset();
  CHECK(reals(columns) == Reals{10, 3, 5, -2, -4, -6});
  columns = Tensor();
  CHECK(alive.expired());
}

TEST_CASE("nothing done through one tensor changes another") {
  Tensor x = ones({2, 2});
  const Tensor copy = x;
  x += 1;
  const Tensor row = x.select(0, 0);
  x *= 5;
  x = slice_scatter(std::move(x), zeros({1, 2}), 0, 1);
  CHECK(reals(copy) == Reals(4, 1));
  CHECK(reals(row) == Reals(2, 2));
  CHECK(reals(x) == Reals{10, 10, 0, 0});
  x += x;
  CHECK(reals(x) == Reals{20, 20, 0, 0});
  CHECK(reals(ones({1}).expand({3}) + arange(3)) == Reals{1, 2, 3});
}

TEST_CASE("an rvalue's buffer is reused, but only once the checks have passed") {
  Tensor x = ones({4});
  const float* buffer = x.data<float>().data();
  REFUSES(ShapeError, "do not broadcast", x += ones({3}));
  REFUSES(ShapeError, "the slice is", x = slice_scatter(std::move(x), ones({3}), 0, 0, 1));
  x += 1;
  x = slice_scatter(relu(std::move(x)), zeros({1}), 0, 3);
  CHECK(x.data<float>().data() == buffer);
  CHECK(reals(x) == Reals{2, 2, 2, 0});
}

TEST_CASE("views share memory, and reshape copies only when it must") {
  const Tensor base = arange(24).reshape({2, 3, 4});
  const Tensor middle = base.select(0, 1).reshape({2, 6}).unsqueeze(0);
  CHECK(middle.data<std::int64_t>().data() == &base.data<std::int64_t>()[12]);
  CHECK(base.permute({2, 0, 1}).reshape({2, 2, 6}).strides() == Shape(2, 1, 4));
  CHECK(integers(base.slice(2, 1, 3).slice(1, 0, 2).reshape({-1})) ==
        Integers{1, 2, 5, 6, 13, 14, 17, 18});
  CHECK(base.slice(1, 5, 9).shape() == Shape(2, 0, 4));
  CHECK(base.slice(2, 0, {}, INT64_MAX).shape() == Shape(2, 3, 1));
}

TEST_CASE("dtypes promote as in PyTorch") {
  const auto of = [](DType dtype, const Shape& shape = {1}) {
    return ones(shape, {.dtype = dtype});
  };
  CHECK((of(DType::uint8) + of(DType::int32)).dtype() == DType::int32);
  CHECK((of(DType::int64) + of(DType::float16)).dtype() == DType::float16);
  CHECK((of(DType::float16) + of(DType::bfloat16)).dtype() == DType::float32);
  CHECK((of(DType::float32) + of(DType::float64, {})).dtype() == DType::float32);
  CHECK((of(DType::int32) + of(DType::float64, {})).dtype() == DType::float64);
  CHECK((of(DType::uint8) + 1).dtype() == DType::uint8);
  CHECK((of(DType::boolean) + 1).dtype() == DType::int64);
  CHECK((of(DType::int32) * 0.5).dtype() == DType::float32);
  CHECK((of(DType::float16, {}) * 0.5).dtype() == DType::float16);
  CHECK((of(DType::boolean) + of(DType::boolean)).item<int>() == 1);
  CHECK((full({}, 0.1, {.dtype = DType::float16}) == 0.1).item<bool>());
  CHECK_FALSE((full({}, 44, {.dtype = DType::uint8}) == 300).item<bool>());
}

TEST_CASE("conversions round, truncate and never trap") {
  const Tensor t = tensor<double>({2.9, -2.9, NAN, 1e300});
  CHECK(integers(t) == Integers{2, -2, 0, INT64_MAX});
  CHECK(reals(tensor<float>({1.00390625F, 65504}).to(DType::bfloat16)) == Reals{1, 65536});
  CHECK(reals(t.to(DType::boolean)) == Reals(4, 1));
}

TEST_CASE("reading a tensor in a way that cannot work is refused") {
  const Tensor t = ones({2, 3});
  const Tensor on_sim = t.to(accelerator());
  const Tensor turned = t.transpose(0, 1);
  REFUSES(DeviceError, "host code may not read", on_sim.data<float>());
  CHECK(on_sim.device_data<float>() != t.device_data<float>());
  REFUSES(DTypeError, "holds float32, not float64", t.data<double>());
  REFUSES(ShapeError, "not contiguous", turned.data<float>());
  REFUSES(ShapeError, "has 6 elements", t.item<float>());
  REFUSES(ValueError, "holds 0 to 255", full({}, 300).item<std::uint8_t>());
  REFUSES(ValueError, "is nan", full({}, NAN).item<int>());
  REFUSES(ValueError, "undefined", Tensor().shape());
  REFUSES(ShapeError, "has no entry 2", t.shape()[2]);
}

TEST_CASE("impossible tensors are refused") {
  constexpr std::int64_t big = std::int64_t{1} << 40;
  REFUSES(ShapeError, "too many elements", zeros({big, big}));
  REFUSES(MemoryError, "no room for 4.0 PiB", zeros({big, 1024}));
  REFUSES(ShapeError, "at most 12 dims", zeros(std::vector<int>(13, 1)));
  REFUSES(ValueError, "uint8 cannot hold", full({1}, -1, {.dtype = DType::uint8}));
  CHECK(ones({1}).expand({big}).numel() == big);
}

TEST_CASE("devices are parsed and printed") {
  CHECK(Device::parse("cuda:1") == Device::cuda(1));
  CHECK(Device::parse("sim") == Device::sim(0));
  CHECK(to_string(Device::parse("cpu")) == "cpu");
  CHECK(zeros({1}, {.device = Device::best()}).device() == Device::best());
  for (const char* bad : {"", "gpu", "cuda:", "cuda:-1", "sim:1x", "sim:99999999999"})
    REFUSES(ValueError, "is not a device", Device::parse(bad));
  REFUSES(DeviceError, "cuda:99 is not available", ones({1}).to(Device::cuda(99)));
  CHECK(Device::best() == (cuda::is_available() ? Device::cuda() : Device::cpu()));
  REFUSES(ValueError, "\"a\\x0ab\"", Device::parse("a\nb"));
}

TEST_SUITE_END();
