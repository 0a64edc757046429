#pragma once

// NOLINTBEGIN(modernize-macro-to-enum): they are for #if.
#define SPOOL_VERSION_MAJOR 0         ///< The first number of the version.
#define SPOOL_VERSION_MINOR 1         ///< The second.
#define SPOOL_VERSION_PATCH 0         ///< The third.
#define SPOOL_VERSION_STRING "0.1.0"  ///< The three as text. The build reads this line.
// NOLINTEND(modernize-macro-to-enum)

/// The version as one number, for `#if`: 1.2.3 is 10203.
#define SPOOL_VERSION \
  ((SPOOL_VERSION_MAJOR * 10000) + (SPOOL_VERSION_MINOR * 100) + SPOOL_VERSION_PATCH)
