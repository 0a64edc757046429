#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "core/pinned.hpp"
#include "spool/detail/call.hpp"
#include "spool/detail/lock.hpp"
#include "spool/parameter.hpp"

namespace spool::detail {

/// What the handles of one `Parameter` share.
struct Cell : Counted {
  ~Cell() override;

  [[nodiscard]] Tensor read() const {
    const std::scoped_lock held(lock);
    return value;
  }
  void write(Tensor next) {
    const std::scoped_lock held(lock);
    swap_value(next);
  }
  /// The lock must be held. The old value loses the forms that kernels kept with it, which a
  /// snapshot would keep alive.
  void swap_value(Tensor& next);

  mutable Lock lock;
  Tensor value;  ///< A constant with no gaps, never borrowed. `lock` guards it.
  std::string name;
  Ref<ModulePath> named_by;  ///< The first module to declare it.
  Location made = Location::unknown();
  std::uint64_t serial = 0;  ///< Orders cells by age.
  bool is_buffer = false;
  bool accumulates = false;  ///< Whether it takes steps too small for 16 bits, so stays wider.
  std::atomic<bool> frozen = false;
  std::atomic<bool> thawed = false;  ///< It was unfrozen by itself, and not with its module.
  std::atomic<bool> is_checked_by_step = false;  ///< Its optimiser squares it, and so looks first.
  /// The sum of the marks of the live optimisers that hold it: 0 for none, and the same for two
  /// cells that have the same ones.
  std::atomic<std::uint64_t> optimizers = 0;

  /// How many cells optimisers hold, in the whole process.
  static constinit inline std::atomic<std::int64_t> optimized_count = 0;
};

/// Holds the locks of several cells for a scope, so that other threads see them change together.
class CellsLock : Pinned {
 public:
  explicit CellsLock(std::vector<const Cell*> cells);
  ~CellsLock();

 private:
  std::vector<const Cell*> cells_;
};

struct ParameterAccess {
  static Cell& cell(const Parameter& parameter) { return *parameter.cell_; }
  static Parameter make(std::string name, const Tensor& value, bool is_buffer);
};

inline Cell& cell_of(const Parameter& parameter) { return ParameterAccess::cell(parameter); }

/// Refuses a `value` that differs in shape, dtype or device from `present`, or by default from the
/// cell's own.
void require_like(const Parameter& parameter, const char* name, const Tensor& value,
                  const Tensor* present = nullptr);

}  // namespace spool::detail
