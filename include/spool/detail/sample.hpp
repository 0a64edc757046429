#pragma once

// How a `DataLoader` takes a user's sample apart into tensors, and puts a batch together.

#include <array>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "spool/ops/creation.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

template <class T>
concept Field = std::is_arithmetic_v<T> || std::is_same_v<T, Tensor>;

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// Converts to any field, to count those of a struct.
struct AnyField {
  template <Field T>
  operator T() const;
};

template <class Sample, class... Fields>
constexpr std::size_t field_count() {
  if constexpr (TupleLike<Sample>) {
    return std::tuple_size_v<Sample>;
  } else if constexpr (std::is_aggregate_v<Sample> &&
                       requires { Sample{Fields()..., AnyField()}; }) {
    return field_count<Sample, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <Field T>
Tensor as_tensor(const T& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return value;
  } else {
    const DType dtype = std::is_same_v<T, float> ? DType::float32 : Scalar(value).dtype();
    return full({}, value, {dtype}, Location::unknown());
  }
}

template <class Sample>
Tensors fields_of(const Sample& sample) {
  const auto list = [](const auto&... fields) { return Tensors{as_tensor(fields)...}; };
  if constexpr (std::is_same_v<Sample, Tensors>) {
    return sample;
  } else if constexpr (Field<Sample>) {
    return list(sample);
  } else if constexpr (TupleLike<Sample>) {
    return std::apply(list, sample);
  } else if constexpr (field_count<Sample>() == 1) {
    const auto& [a] = sample;
    return list(a);
  } else if constexpr (field_count<Sample>() == 2) {
    const auto& [a, b] = sample;
    return list(a, b);
  } else if constexpr (field_count<Sample>() == 3) {
    const auto& [a, b, c] = sample;
    return list(a, b, c);
  } else {
    static_assert(
        field_count<Sample>() == 4,
        "a sample must be a tensor, a number, Tensors, a tuple, or a struct of up to 4 of those");
    const auto& [a, b, c, d] = sample;
    return list(a, b, c, d);
  }
}

/// The sample's own type if that can hold a tensor in each field, and otherwise an array.
template <class Sample>
auto batch_from(Tensors fields) {
  if constexpr (std::is_same_v<Sample, Tensors>) {
    return fields;
  } else if constexpr (Field<Sample>) {
    return fields.front();
  } else {
    return []<std::size_t... I>(const Tensors& parts, std::index_sequence<I...>) {
      if constexpr (requires { Sample{parts[I]...}; }) {
        return Sample{parts[I]...};
      } else {
        return std::array{parts[I]...};
      }
    }(fields, std::make_index_sequence<field_count<Sample>()>());
  }
}

template <class Source>
const auto& unwrapped(const Source& source) {
  return static_cast<const std::remove_reference_t<std::unwrap_reference_t<Source>>&>(source);
}

template <class Source>
using SampleOf =
    std::decay_t<decltype(unwrapped(std::declval<std::decay_t<Source>&>())[std::size_t()])>;

}  // namespace spool::detail
#pragma GCC visibility pop
