#pragma once

#include <string>
#include <typeinfo>

#include "spool/detail/ref.hpp"
#include "spool/location.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

/// A module's place in its tree. It is shared, since a tape may outlive the module.
struct ModulePath : Counted {
  explicit ModulePath(std::string text) : text(std::move(text)) {}
  std::string text;
};

/// All that an error says about where it happened.
struct Origin {
  const char* op = nullptr;
  Location where = Location::unknown();
  const Ref<ModulePath>* module = nullptr;
  const std::type_info* module_type = nullptr;
  bool in_backward = false;
};

/// Marks a call into the library on this thread, for as long as it lives. A call that the library
/// makes itself has no location, and keeps the name and line of the call around it.
class Call {
 public:
  Call(const char* op, Location where);
  Call(const Ref<ModulePath>& module, const std::type_info& type, Location where);
  explicit Call(const Origin& origin);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// Shows this to a running `Profiler` as a call of `op`, or as a backward rule that one recorded.
  void time(const char* op, bool is_rule);

  /// The origin of the innermost call on this thread.
  static const Origin& innermost();

 private:
  Origin origin_;
  const Origin* outer_;
  bool is_timed_ = false;
};

/// The argument of an operator, with the line that it was written on.
template <class T>
struct Located {
  Located(const T& value, Location where = Location::current()) : value(value), where(where) {}

  const T& value;
  Location where;
};

}  // namespace spool::detail
#pragma GCC visibility pop
