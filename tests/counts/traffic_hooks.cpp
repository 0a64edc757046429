// The functions that g++ calls in code compiled with -fsanitize=thread.

#include <atomic>

#include "emulator/traffic.hpp"

namespace {

void touch(const void* address, std::size_t bytes, bool writes) {
  if (emulator::traffic != nullptr) emulator::traffic->touch(address, bytes, writes);
}

}  // namespace

#define ACCESSES_OF(bytes)                                                       \
  void __tsan_read##bytes(const void* address) { touch(address, bytes, false); } \
  void __tsan_write##bytes(const void* address) { touch(address, bytes, true); }

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
ACCESSES_OF(1)
ACCESSES_OF(2)
ACCESSES_OF(4)
ACCESSES_OF(8)
ACCESSES_OF(16)
void __tsan_read_range(const void* address, std::size_t bytes) { touch(address, bytes, false); }
void __tsan_write_range(const void* address, std::size_t bytes) { touch(address, bytes, true); }
void __tsan_init() {}
char __tsan_atomic8_load(const char* at, int /*order*/) {
  return __atomic_load_n(at, __ATOMIC_SEQ_CST);
}
std::int64_t __tsan_atomic64_load(const std::int64_t* at, int /*order*/) {
  return __atomic_load_n(at, __ATOMIC_SEQ_CST);
}
std::int64_t __tsan_atomic64_fetch_add(std::int64_t* at, std::int64_t step, int /*order*/) {
  return std::atomic_ref(*at).fetch_add(step);
}
void __tsan_vptr_update(void* /*object*/, void* /*table*/) {}
}
// NOLINTEND(bugprone-reserved-identifier)
