#include "emulator/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "emulator/sanitizer.hpp"

namespace emulator {
namespace {

constexpr std::size_t mapped_bytes = std::size_t{16} << 30;
constexpr std::size_t guard_bytes = 256;  // Also the alignment that `cudaMalloc` promises.
constexpr int nan_byte = 0xFF;
constexpr int guard_byte = 0xFE;

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

/// What a block takes, with both guards.
std::size_t footprint(std::size_t bytes) {
  return round_up(bytes, guard_bytes) + (2 * guard_bytes);
}

/// Whether `word` is an address of the stack, the heap or a mapping. Smaller numbers are sizes.
bool is_host_address(std::uintptr_t word) {
  if (word < (std::uintptr_t{5} << 44) || word >= (std::uintptr_t{1} << 48)) return false;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return msync(reinterpret_cast<void*>(word / page_bytes() * page_bytes()), 1, MS_ASYNC) == 0;
}

bool is_guard(std::byte* first) {
  static const std::vector<std::byte> whole(guard_bytes, std::byte{guard_byte});
  WITH_ASAN(ASAN_UNPOISON_MEMORY_REGION(first, guard_bytes));
  const bool same = std::memcmp(first, whole.data(), guard_bytes) == 0;
  WITH_ASAN(ASAN_POISON_MEMORY_REGION(first, guard_bytes + 8));
  return same;
}

}  // namespace

Memory::Memory()
    : base_(static_cast<std::byte*>(mmap(nullptr, mapped_bytes, PROT_NONE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (base_ == MAP_FAILED) throw std::bad_alloc();
}

void* Memory::allocate(std::size_t bytes, int device) {
  if (bytes > capacity || used[device] > capacity - bytes) return nullptr;
  std::byte* start = base_;
  for (const auto& [data, block] : blocks_) {
    if (start + footprint(bytes) <= data - guard_bytes) break;
    start = block->data - guard_bytes + footprint(block->bytes);
  }
  const std::size_t end = static_cast<std::size_t>(start - base_) + footprint(bytes);
  if (end > mapped_bytes) return nullptr;
  extent_ = std::max(extent_, round_up(end, page_bytes()));
  used[device] += bytes;
  const auto block = std::make_shared<Block>(Block{start + guard_bytes, bytes, device});
  blocks_[block->data] = block;
  unfilled_.push_back(block);
  return block->data;
}

bool Memory::free(void* data) {
  const auto node = blocks_.extract(static_cast<std::byte*>(data));
  if (node.empty()) return false;
  Block& block = *node.mapped();
  block.freed = true;
  used[block.device] -= block.bytes;
  WITH_ASAN(ASAN_POISON_MEMORY_REGION(block.data, block.bytes));
  // Opening and closing take time for each page that is resident.
  const std::size_t skipped = round_up(block.data - base_, page_bytes()) - (block.data - base_);
  if (block.bytes >= skipped + page_bytes())
    madvise(block.data + skipped, (block.bytes - skipped) / page_bytes() * page_bytes(),
            MADV_DONTNEED);
  return true;
}

std::shared_ptr<Block> Memory::find(const void* address) const {
  const auto* const at = static_cast<const std::byte*>(address);
  const auto after = blocks_.upper_bound(at);
  if (after == blocks_.begin()) return nullptr;
  const std::shared_ptr<Block>& block = std::prev(after)->second;
  return at <= block->data + block->bytes ? block : nullptr;
}

std::shared_ptr<Block> Memory::holding(const void* data, std::size_t bytes, int device) const {
  std::shared_ptr<Block> block = pointed_to(reinterpret_cast<std::uintptr_t>(data), device);
  if (block == nullptr) throw Fault("an address is not in device memory");
  if (static_cast<const std::byte*>(data) + bytes > block->data + block->bytes)
    throw Fault("a range runs past the end of its allocation");
  return block;
}

std::shared_ptr<Block> Memory::pointed_to(std::uintptr_t word, int device) const {
  const std::uintptr_t offset = word - reinterpret_cast<std::uintptr_t>(base_);
  if (offset >= mapped_bytes) {
    if (is_host_address(word)) throw Fault("a device was given a host pointer");
    return nullptr;
  }
  std::shared_ptr<Block> block = find(base_ + offset);
  if (block == nullptr) throw Fault("a device was given a pointer to freed memory");
  if (block->device != device) throw Fault("a device was given another device's pointer");
  return block;
}

void Memory::open() {
  mprotect(base_, extent_, PROT_READ | PROT_WRITE);
  for (const std::shared_ptr<Block>& block : unfilled_) {
    if (block->freed) continue;
    std::byte* const start = block->data - guard_bytes;
    WITH_ASAN(ASAN_UNPOISON_MEMORY_REGION(start, footprint(block->bytes)));
    std::memset(start, guard_byte, footprint(block->bytes));
    std::memset(block->data, nan_byte, block->bytes);
    WITH_ASAN(ASAN_POISON_MEMORY_REGION(start, footprint(block->bytes)));
    WITH_ASAN(ASAN_UNPOISON_MEMORY_REGION(block->data, block->bytes));
  }
  unfilled_.clear();
}

void Memory::close() { mprotect(base_, extent_, PROT_NONE); }

void Memory::check_guards(const Block& block) {
  const bool before = is_guard(block.data - guard_bytes);
  const bool after = is_guard(block.data + block.bytes);
  WITH_ASAN(ASAN_UNPOISON_MEMORY_REGION(block.data, std::min<std::size_t>(block.bytes, 8)));
  if (!before) throw Fault("a kernel wrote before the start of an allocation");
  if (!after) throw Fault("a kernel wrote past the end of an allocation");
}

}  // namespace emulator
