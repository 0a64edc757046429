// SPOOL_TEST_DEVICE=cuda runs the tests on that device, and SPOOL_TEST_CUDNN=0 without cuDNN.

#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdlib>

#include "support.hpp"

namespace {

/// What CTest takes for a test that was skipped.
constexpr int no_such_device = 77;

int run(int argc, char** argv) {
  doctest::Context context(argc, argv);
  if (accelerator().type() != Device::Type::cuda) {
    context.addFilter("test-suite-exclude", "gpu,emulated");
    return context.run();
  }
  const char* cudnn = std::getenv("SPOOL_TEST_CUDNN");
  cuda::set_cudnn_enabled(cudnn == nullptr || std::string(cudnn) != "0");
  try {
    fmt::print("Testing on {}, {} cuDNN.\n", cuda::device_name(accelerator()),
               cuda::cudnn_enabled() ? "with" : "without");
  } catch (const DeviceError& error) {
    fmt::print("{}\n", error.what());
    return no_such_device;
  }
  return context.run();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
