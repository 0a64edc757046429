#pragma once

#include <optional>

#pragma GCC visibility push(default)
namespace spool {

/// In an option: `true` for training, `false` for evaluation, or left out. Unlike an optional, it
/// cannot be mistaken for its value in an `if`.
struct StatedMode {
  /// Not stated.
  constexpr StatedMode() = default;
  /// Training if true, and evaluation if false.
  constexpr StatedMode(bool training) : stated(training) {}
  /// As `training` says, if it does.
  constexpr StatedMode(std::optional<bool> training) : stated(training) {}

  std::optional<bool> stated;  ///< Whether to train, if that was said.
};

}  // namespace spool
#pragma GCC visibility pop
