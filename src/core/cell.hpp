#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "spool/detail/call.hpp"
#include "spool/parameter.hpp"

namespace spool::detail {

/// What the handles of one `Parameter` share.
struct Cell : Counted {
  Tensor value;  ///< A constant with no gaps, never borrowed.
  std::string name;
  Ref<ModulePath> named_by;  ///< The first module to declare it.
  Location made = Location::unknown();
  std::uint64_t serial = 0;  ///< Orders cells by age.
  bool is_buffer = false;
  bool accumulates = false;  ///< Whether it takes steps too small for 16 bits, so stays wider.
  bool frozen = false;
  std::atomic<int> optimizers = 0;  ///< How many live optimisers hold it.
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
