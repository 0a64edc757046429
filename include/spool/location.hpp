#pragma once

// The library's own calls carry no file, so an error is always traced to the nearest user code.
#ifdef SPOOL_BUILDING_LIBRARY
#define SPOOL_CALLER_FILE nullptr
#else
#define SPOOL_CALLER_FILE __builtin_FILE()
#endif

#pragma GCC visibility push(default)
namespace spool {

/// A line of user code. Functions take one as their last, defaulted argument.
class Location {
 public:
  /// As a default argument, the line of the call.
  static constexpr Location current(const char* file = SPOOL_CALLER_FILE,
                                    int line = __builtin_LINE()) {
    return {Private(), file, file != nullptr ? line : 0};
  }
  /// No line. There is no default constructor, so that `{}` never competes with a shape or options.
  static constexpr Location unknown() { return current(nullptr); }

  /// The path as the compiler saw it, or "" when unknown.
  [[nodiscard]] constexpr const char* file_name() const { return known() ? file_ : ""; }
  /// The line number, or 0 when unknown.
  [[nodiscard]] constexpr int line() const { return line_; }
  /// Whether this names a line.
  [[nodiscard]] constexpr bool known() const { return file_ != nullptr; }

 private:
  struct Private {};
  constexpr Location(Private /*key*/, const char* file, int line) : file_(file), line_(line) {}

  const char* file_;
  int line_;
};

}  // namespace spool

#undef SPOOL_CALLER_FILE
#pragma GCC visibility pop
