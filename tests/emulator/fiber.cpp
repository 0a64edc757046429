#include "emulator/fiber.hpp"

#include <sys/mman.h>

#include <new>

#include "emulator/sanitizer.hpp"

namespace emulator {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t stack_bytes = std::size_t{256} << 10;
constexpr std::size_t stack_guard_bytes = std::size_t{64} << 10;

std::byte* make_stack() {
  void* memory = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, stack_guard_bytes, PROT_NONE);
  return static_cast<std::byte*>(memory);
}

}  // namespace

Fiber::Fiber() : stack_(make_stack()) {
  // Stacks that all began at a page boundary would compete for the same sets of the cache.
  static std::size_t made = 0;
  const std::size_t bytes = stack_bytes - (made++ % 64 * 576);
  own_ = context::make_fcontext(stack_ + bytes, bytes, run);
}

Fiber::~Fiber() {
  WITH_ASAN(ASAN_UNPOISON_MEMORY_REGION(stack_, stack_bytes));
  munmap(stack_, stack_bytes);
}

void Fiber::run(context::transfer_t from) {
  Fiber& self = *static_cast<Fiber*>(from.data);
  WITH_ASAN(
      __sanitizer_finish_switch_fiber(nullptr, &self.caller_stack_, &self.caller_stack_bytes_));
  self.caller_ = from.fctx;
  for (;;) {
    (*self.function_)();
    self.function_ = nullptr;
    self.pause();
  }
}

bool Fiber::start(const std::function<void()>& function) {
  function_ = &function;
  return resume();
}

bool Fiber::resume() {
  WITH_ASAN(void* saved = nullptr; __sanitizer_start_switch_fiber(&saved, stack_, stack_bytes));
  own_ = context::jump_fcontext(own_, this).fctx;
  WITH_ASAN(__sanitizer_finish_switch_fiber(saved, nullptr, nullptr));
  return function_ == nullptr;
}

void Fiber::pause() {
  WITH_ASAN(void* saved = nullptr;
            __sanitizer_start_switch_fiber(&saved, caller_stack_, caller_stack_bytes_));
  caller_ = context::jump_fcontext(caller_, nullptr).fctx;
  WITH_ASAN(__sanitizer_finish_switch_fiber(saved, &caller_stack_, &caller_stack_bytes_));
}

}  // namespace emulator
