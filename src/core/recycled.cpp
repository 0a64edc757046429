#include "core/recycled.hpp"

#include <utility>

namespace spool::detail {

namespace {

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define SPOOL_HAS_ASAN
#endif
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(SPOOL_HAS_ASAN)
constexpr std::size_t most_kept = 0;  // Reuse would hide stale pointers.
#else
constexpr std::size_t most_kept = std::size_t{8} << 20;
#endif

}  // namespace

bool FreeLists::open() noexcept {
  if (std::exchange(own.was_opened, true)) return false;
  thread_local const struct Closer {
    ~Closer() {
      empty();
      own.room = 0;
    }
  } closer;
  own.room = most_kept;
  return own.room > 0;
}

void FreeLists::empty() noexcept {
  for (std::size_t i = 0; i < own.heads.size(); ++i) {
    while (own.heads[i] != nullptr) ::operator delete(take(i * step));
  }
}

}  // namespace spool::detail
