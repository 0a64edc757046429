// The way in to the CPU kernels. This file is compiled for any CPU, so that it can refuse one.

#include "cpu/runtime/cpu_backend.hpp"

#include "core/fail.hpp"
#include "cpu/runtime/memory.hpp"
#include "cpu/simd/features.hpp"
#include "spool/cpu.hpp"

namespace spool {

namespace {

class CpuBackend final : public detail::Backend {
 public:
  void* allocate(Device /*device*/, std::size_t bytes) override {
    return cpu::allocate_bytes(bytes);
  }
  void release(Device /*device*/, void* data, std::size_t bytes) noexcept override {
    cpu::release_bytes(data, bytes);
  }
  bool can_read(Device /*device*/, const void* /*data*/) override { return true; }
  [[nodiscard]] Dims filter_order(std::size_t rank) const override {
    return rank == 5 ? Dims{3, 4, 2, 1, 0} : cpu::filter_order();
  }
  void run(const detail::kernel::Any& kernel) override {
    std::visit([](const auto* call) { cpu::compute(*call); }, kernel);
  }
};

CpuBackend checked_backend() {
#ifdef __x86_64__
  __builtin_cpu_init();
#define SPOOL_PRESENCE(macro, name) {name, static_cast<bool>(__builtin_cpu_supports(name))},
  const std::pair<const char*, bool> features[] = {SPOOL_X86_FEATURES(SPOOL_PRESENCE)};
  std::vector<std::string> lacking;
  const char* const* needed = cpu::kernel_features;
  for (const auto& [name, is_present] : features) {
    if (std::string_view(*needed++) == "1" && !is_present) lacking.emplace_back(name);
  }
  if (!lacking.empty()) {
    detail::fail<DeviceError>(
        fmt::format("this CPU lacks {}, which this build of Spool needs",
                    detail::describe_some(lacking)),
        {.fix = "build Spool on this machine, or anywhere with -DSPOOL_NATIVE=OFF"});
  }
#endif
  return {};
}

}  // namespace

detail::Backend& detail::cpu_backend() {
  // Trivially destructible, so it lasts as long as the process.
  static CpuBackend backend = checked_backend();
  return backend;
}

std::string_view cpu::instruction_set() { return kernel_instruction_set; }

}  // namespace spool
