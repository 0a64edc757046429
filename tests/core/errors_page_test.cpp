// Makes each error that docs/errors.md shows.

#include <cstdio>

#include "support.hpp"

TEST_SUITE_BEGIN("core");

namespace {

void check_shown(const std::string& kind, const std::type_info& type,
                 const std::function<void()>& call) {
  const std::string page = read_file(SPOOL_SOURCE_DIR "/docs/errors.md");
  try {
    call();
    FAIL("nothing was thrown");
  } catch (const Error& error) {
    std::string text = error.what();
    // What is in use depends on the tests that ran before.
    if (const std::size_t at = text.find("with "); kind == "MemoryError")
      text.replace(at, text.find(" in use") - at, "with 12.5 MiB");
    const std::size_t section = page.find("## " + kind + "\n");
    CHECK(typeid(error) == type);
    CHECK_MESSAGE(page.find("```\n" + text + "\n```", section) < page.find("\n## ", section), text);
  }
}

}  // namespace

#define CHECK_SHOWN(Kind, ...) \
  check_shown(#Kind, typeid(Kind), [&] { static_cast<void>(__VA_ARGS__); })

TEST_CASE("the page of errors shows their real text") {
  struct Net : nn::Layer {
    nn::Conv2d& conv = child("encoder", nn::Conv2d(3, 64, 3, {.bias = false}));
    Tensor forward(Tensor x) const override { return conv(x, Location::current("train.cpp", 12)); }
  } net;
  net.to(Device::sim());
  const Tensor mask = pad(full({1, 2, 4}, 255), {0, 0, 2, 0});
  Tape tape;
  const Tensor loss = sum(tape.watch(ones({1})));
  static_cast<void>(tape.backward(loss, {}, Location::current("train.cpp", 41)));

  const Location here = Location::current("train.cpp", 42);
  CHECK_SHOWN(DeviceError, net(ones({4, 3, 128, 128})));
  CHECK_SHOWN(ShapeError, cat({ones({1, 8, 5, 5}), ones({1, 8, 4, 4})}, 1, here));
  CHECK_SHOWN(DTypeError,
              conv2d(ones({1, 3, 8, 8}, {DType::uint8}), ones({4, 3, 3, 3}), Tensor(), {}, here));
  CHECK_SHOWN(ValueError, cross_entropy(ones({1, 2, 4, 4}), mask, {}, here));
  CHECK_SHOWN(TapeError, tape.backward(loss, {}, here));
  CHECK_SHOWN(FileError, io::save("no such folder/net.safetensors", {}, {}, here));
  CHECK_SHOWN(MemoryError, zeros({1 << 20, 1 << 20, 1 << 10}, {}, here));
}

TEST_SUITE_END();
