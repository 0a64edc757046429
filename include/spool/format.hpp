#pragma once

// Printing: `fmt::format("{}", x)` and `stream << x` work for tensors, parameters, shapes, dtypes,
// devices, tapes and profilers. `{:.2f}` or `{:.2}` gives a tensor two decimals.

#if __has_include(<fmt/base.h>)
#include <fmt/format.h>
#else
#include <fmt/core.h>  // Before fmt 11 this is enough, and much lighter.
#endif

#include <concepts>
#include <iosfwd>
#include <string>

#include "spool/parameter.hpp"
#include "spool/profiler.hpp"
#include "spool/tape.hpp"
#include "spool/tensor.hpp"

#pragma GCC visibility push(default)
namespace spool {

class TracedGraph;

/// The options of `to_string` for a tensor.
struct PrintOptions {
  /// Digits after the decimal point.
  int precision = 4;
};

/// The values in aligned rows, then the dtype, shape and device. Past 1,000 elements only the
/// edges are shown.
[[nodiscard]] std::string to_string(const Tensor& tensor, const PrintOptions& options = {});
/// The name, then the value.
[[nodiscard]] std::string to_string(const Parameter& parameter, const PrintOptions& options = {});

namespace detail {

template <class T>
inline constexpr bool is_printable =
    std::same_as<T, Tensor> || std::same_as<T, Parameter> || std::same_as<T, Shape> ||
    std::same_as<T, DType> || std::same_as<T, Device> || std::same_as<T, Tape> ||
    std::same_as<T, Profiler> || std::same_as<T, TracedGraph>;

template <class T>
concept Printable = is_printable<T>;

/// Not `fmt::format_to`, which clang 18 and later cannot link to a libfmt 9 that g++ built.
inline auto write_text(const std::string& text, fmt::format_context& context) {
  auto out = context.out();
  for (const char c : text) *out++ = c;
  return out;
}

/// Formats what has a `to_string`, with no format options.
template <class T>
struct PlainFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return write_text(to_string(value), context);
  }
};

/// Formats a tensor or parameter, with an optional precision.
template <class T>
struct ValuesFormatter {
  constexpr auto parse(fmt::format_parse_context& context) {
    const auto* at = context.begin();
    if (at == context.end() || *at != '.') return at;
    options.precision = 0;
    for (++at; at != context.end() && *at >= '0' && *at <= '9' && options.precision < 100; ++at) {
      options.precision = (options.precision * 10) + (*at - '0');
    }
    return at != context.end() && *at == 'f' ? at + 1 : at;
  }
  auto format(const T& value, fmt::format_context& context) const {
    return write_text(to_string(value, options), context);
  }

  PrintOptions options;
};

}  // namespace detail

/// Writes `to_string(value)`.
template <class Traits, detail::Printable T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             const T& value) {
  return stream << to_string(value);
}

}  // namespace spool

/// @cond
template <>
struct fmt::formatter<spool::Tensor> : spool::detail::ValuesFormatter<spool::Tensor> {};
template <>
struct fmt::formatter<spool::Parameter> : spool::detail::ValuesFormatter<spool::Parameter> {};
template <>
struct fmt::formatter<spool::Shape> : spool::detail::PlainFormatter<spool::Shape> {};
template <>
struct fmt::formatter<spool::DType> : spool::detail::PlainFormatter<spool::DType> {};
template <>
struct fmt::formatter<spool::Device> : spool::detail::PlainFormatter<spool::Device> {};
template <>
struct fmt::formatter<spool::Tape> : spool::detail::PlainFormatter<spool::Tape> {};
template <>
struct fmt::formatter<spool::Profiler> : spool::detail::PlainFormatter<spool::Profiler> {};
template <>
struct fmt::formatter<spool::TracedGraph> : spool::detail::PlainFormatter<spool::TracedGraph> {};
/// @endcond
#pragma GCC visibility pop
