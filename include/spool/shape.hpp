#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>

#include "spool/location.hpp"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// The argument of an `operator[]`, with the line that it was written on.
struct Subscript {
  template <Integer I>
  constexpr Subscript(I index, Location where = Location::current())
      : index(static_cast<std::int64_t>(index)), where(where) {}

  std::int64_t index;
  Location where;
};

}  // namespace detail

/// In a signature: pass any integer. Unlike `std::int64_t`, it does not take a `{}` that was meant
/// as options.
class IntArg {
 public:
  /// From any type but `bool`.
  template <detail::Integer I>
  constexpr IntArg(I value) : value_(static_cast<std::int64_t>(value)) {}
  /// The integer.
  constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_;
};

/// A short list of 64-bit integers, held inline: the sizes of a tensor, or its strides.
class Shape {
 public:
  /// The most dims that a tensor can have.
  static constexpr std::size_t max_rank = 12;

  /// The shape of a rank-0 tensor.
  constexpr Shape() = default;
  /// A copy.
  constexpr Shape(const Shape&) = default;
  /// Only to a variable, since assigning to a result would do nothing.
  constexpr Shape& operator=(const Shape&) & = default;

  /// From integers of any types. An `initializer_list` here would let g++ read
  /// `{.keepdim = true}` as `{1}`.
  template <detail::Integer... I>
    requires(sizeof...(I) > 0 && sizeof...(I) <= max_rank)
  constexpr Shape(I... values)
      : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(I)) {}

  /// From a container of integers, such as a `std::vector`.
  template <class Range>
    requires detail::Integer<typename Range::value_type> && requires(Range r) { r.begin(); }
  Shape(const Range& values, Location where = Location::current()) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value), where);
  }

  /// The number of entries: a tensor's rank.
  [[nodiscard]] constexpr std::size_t size() const { return size_; }
  /// Whether there are no entries.
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }

  /// One entry. A negative index counts from the end.
  [[nodiscard]] std::int64_t operator[](detail::Subscript i) const& { return values_[position(i)]; }
  /// The same, to change it.
  std::int64_t& operator[](detail::Subscript i) & { return values_[position(i)]; }

  /// The first entry.
  [[nodiscard]] constexpr const std::int64_t* begin() const { return values_.data(); }
  /// Past the last entry.
  [[nodiscard]] constexpr const std::int64_t* end() const { return begin() + size_; }
  /// The first entry, to change it.
  [[nodiscard]] constexpr std::int64_t* begin() { return values_.data(); }
  /// Past the last entry.
  [[nodiscard]] constexpr std::int64_t* end() { return begin() + size_; }

  /// Adds an entry at the end. Throws `ShapeError` past `max_rank`.
  void push_back(std::int64_t value, Location where = Location::current()) {
    if (size_ == max_rank) refuse_growth(where);
    values_[size_++] = value;
  }

  /// Equal when the entries are.
  friend constexpr bool operator==(const Shape& a, const Shape& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (a.values_[i] != b.values_[i]) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] std::size_t position(detail::Subscript i) const {
    const auto at = static_cast<std::size_t>(i.index) + (i.index < 0 ? size_ : 0);
    if (at >= size_) refuse_index(i);
    return at;
  }
  [[noreturn]] void refuse_index(detail::Subscript i) const;
  [[noreturn]] static void refuse_growth(Location where);

  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

/// A list of dims, or an option with one value for each dim: `1` or `{0, 2}`.
using Dims = Shape;

/// In a signature: pass `Dims`, or `{}` for all. A list that was computed, and is empty, is
/// refused.
class DimsOrAll {
 public:
  /// All.
  constexpr DimsOrAll() = default;
  /// These.
  constexpr DimsOrAll(const Dims& dims) : dims_(dims), is_all_(false) {}
  /// From integers of any types.
  template <detail::Integer... I>
    requires(sizeof...(I) > 0 && sizeof...(I) <= Shape::max_rank)
  constexpr DimsOrAll(I... dims) : dims_(dims...), is_all_(false) {}
  /// From a container of integers, such as a `std::vector`.
  template <class Range>
    requires detail::Integer<typename Range::value_type> && requires(Range r) { r.begin(); }
  DimsOrAll(const Range& dims, Location where = Location::current())
      : dims_(dims, where), is_all_(false) {}

  /// The dims that were given.
  [[nodiscard]] constexpr const Dims& given() const { return dims_; }
  /// Whether they were left out.
  [[nodiscard]] constexpr bool is_all() const { return is_all_; }

 private:
  Dims dims_;
  bool is_all_ = true;
};

/// "[2, 3]".
[[nodiscard]] std::string to_string(const Shape& shape);

}  // namespace spool
#pragma GCC visibility pop
