#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <functional>

namespace emulator {

/// A stack on which functions run one after another, and can pause. It uses Boost.Context's bare
/// register switch, since the `fiber` class would need the slow `ucontext` under AddressSanitizer.
class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Each runs until the function pauses or ends, and returns whether it has ended.
  bool start(const std::function<void()>& function);
  bool resume();
  /// Called by the function.
  void pause();

 private:
  static void run(boost::context::detail::transfer_t from);

  std::byte* stack_;
  boost::context::detail::fcontext_t own_;
  boost::context::detail::fcontext_t caller_ = nullptr;
  const std::function<void()>* function_ = nullptr;
  // For AddressSanitizer.
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] std::size_t caller_stack_bytes_ = 0;
};

}  // namespace emulator
