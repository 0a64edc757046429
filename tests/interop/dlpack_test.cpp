// What NumPy and PyTorch make of these tensors is in dlpack_peers.py.

#include <spool/dlpack.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("interop");

namespace {

/// Another library's array of six floats.
struct Foreign {
  Foreign() {
    managed.dl_tensor = {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1},
                         shape.data(),  nullptr,     0};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) {
      ++static_cast<Foreign*>(self->manager_ctx)->deletions;
    };
  }

  std::array<float, 6> values = {0, 1, 2, 3, 4, 5};
  std::array<std::int64_t, 2> shape = {2, 3};
  DLManagedTensor managed{};
  int deletions = 0;
};

}  // namespace

TEST_CASE("an imported array is never written to, and is deleted once, after its last view") {
  Foreign array;
  Tensor row = from_dlpack(&array.managed).select(0, 1);
  CHECK(array.deletions == 0);
  CHECK(reals(-std::move(row)) == Reals{-3, -4, -5});
  row = {};
  CHECK(array.deletions == 1);
  CHECK(array.values[5] == 5);
}

TEST_CASE("an array that Spool cannot take is refused, and stays the caller's") {
  const auto spoiled = [](void (*spoil)(DLTensor&)) {
    Foreign array;
    spoil(array.managed.dl_tensor);
    const std::unique_ptr<Foreign, void (*)(Foreign*)> after(
        &array, [](Foreign* a) { CHECK(a->deletions == 0); });
    static_cast<void>(from_dlpack(&array.managed));
  };
  REFUSES(DTypeError, "complex64", spoiled([](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; }));
  REFUSES(DTypeError, "float32x4", spoiled([](DLTensor& t) { t.dtype.lanes = 4; }));
  REFUSES(DeviceError, "device type 8",
          spoiled([](DLTensor& t) { t.device.device_type = kDLMetal; }));
  REFUSES(DeviceError, "cuda", spoiled([](DLTensor& t) { t.device.device_type = kDLCUDA; }));
  REFUSES(ValueError, "multiple of 4", spoiled([](DLTensor& t) { t.byte_offset = 1; }));
  REFUSES(ValueError, "null", spoiled([](DLTensor& t) { t.data = nullptr; }));
  REFUSES(ShapeError, "negative size", spoiled([](DLTensor& t) { t.shape[0] = -2; }));
  REFUSES(ShapeError, "no shape", spoiled([](DLTensor& t) { t.shape = nullptr; }));
  REFUSES(ValueError, "null", from_dlpack(static_cast<DLManagedTensor*>(nullptr)));
  REFUSES(DeviceError, "sim:0", to_dlpack(ones({}, {.device = Device::sim()})));
}

TEST_CASE("an exported tensor keeps its values while its source goes on, on every device") {
  for (const Device device : devices()) {
    if (device == Device::sim()) continue;
    const Parameter w("w", arange(6, {DType::float32, device}).reshape({2, 3}));
    DLManagedTensor* const lent = to_dlpack(w.transpose(0, 1));
    optim::SGD sgd({w}, {.lr = 1});
    Tape tape;
    sgd.step(tape.backward(sum(w)));
    const Tensor back = from_dlpack(lent);
    CHECK(back.device() == device);
    CHECK(reals(back) == Reals{0, 3, 1, 4, 2, 5});
    CHECK(reals(w) == Reals{-1, 0, 1, 2, 3, 4});
  }
}

TEST_SUITE_END();
