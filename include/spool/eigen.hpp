#pragma once

// Between tensors and Eigen's matrices. This header is compiled with your own Eigen, of any version
// from 3.4. Element (i, j) stays element (i, j), whichever way either side is stored.

#include <Eigen/Core>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "spool/detail/foreign.hpp"
#include "spool/ops/creation.hpp"
#include "spool/parameter.hpp"

namespace spool {

namespace detail {

/// An `Eigen::Map` that keeps a tensor's values alive, and so unchanged.
template <class Map>
class HoldingMap : public Map {
 public:
  HoldingMap(const Map& map, Tensor held) : Map(map), held_(std::move(held)) {}

 private:
  Tensor held_;
};

}  // namespace detail

/// A read-only matrix over a tensor's memory.
template <class T>
using EigenMatrixMap = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>,
                                  Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// A read-only column vector over a tensor's memory.
template <class T>
using EigenVectorMap = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, 1>, Eigen::Unaligned,
                                  Eigen::InnerStride<Eigen::Dynamic>>;

/// A host tensor of rank 2 as a matrix, with no copy. It is valid until the tensor is assigned or
/// destroyed. A transposed or sliced tensor will do, but not an expanded one.
template <Element T>
[[nodiscard]] EigenMatrixMap<T> eigen_matrix(const Tensor& input,
                                             Location where = Location::current()) {
  const void* first = detail::mapped_address("eigen_matrix", input, dtype_of<T>, 2, where);
  return {static_cast<const T*>(first),
          input.size(0),
          input.size(1),
          {input.strides()[1], input.strides()[0]}};
}
/// A map of a temporary would dangle.
template <Element T>
void eigen_matrix(const Tensor&& input, Location where = Location::current()) = delete;
/// A parameter's present value, which the result keeps through later steps.
template <Element T>
[[nodiscard]] detail::HoldingMap<EigenMatrixMap<T>> eigen_matrix(
    const Parameter& parameter, Location where = Location::current()) {
  const Tensor value = parameter.detach(where);
  return {eigen_matrix<T>(value, where), value};
}

/// A host tensor of rank 1 as a column vector, on the terms of `eigen_matrix`.
template <Element T>
[[nodiscard]] EigenVectorMap<T> eigen_vector(const Tensor& input,
                                             Location where = Location::current()) {
  const void* first = detail::mapped_address("eigen_vector", input, dtype_of<T>, 1, where);
  return {static_cast<const T*>(first), input.size(0), Eigen::InnerStride<>(input.strides()[0])};
}
/// A map of a temporary would dangle.
template <Element T>
void eigen_vector(const Tensor&& input, Location where = Location::current()) = delete;
/// A parameter's present value, which the result keeps through later steps.
template <Element T>
[[nodiscard]] detail::HoldingMap<EigenVectorMap<T>> eigen_vector(
    const Parameter& parameter, Location where = Location::current()) {
  const Tensor value = parameter.detach(where);
  return {eigen_vector<T>(value, where), value};
}

/// A host tensor with a copy of any matrix, array or expression. A type that is always a vector,
/// such as `VectorXd`, gives rank 1, and any other gives rank 2.
template <class Derived>
Tensor from_eigen(const Eigen::DenseBase<Derived>& values, Location where = Location::current()) {
  using T = typename Derived::Scalar;
  using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Shape shape =
      Derived::IsVectorAtCompileTime ? Shape(values.size()) : Shape(values.rows(), values.cols());
  const auto fill = [&](std::span<T> to) {
    Eigen::Map<Rows>(to.data(), values.rows(), values.cols()) = values.derived().matrix();
  };
  return build<T>(shape, fill, where);
}

/// The same with no copy, over a matrix, array, map, block or transpose, on the terms of `borrow`.
/// `owner` is kept alive for as long as any tensor uses the memory.
template <class Derived>
  requires((Derived::Flags & Eigen::DirectAccessBit) != 0)
Tensor borrow_eigen(const Eigen::DenseBase<Derived>& values,
                    std::shared_ptr<const void> owner = nullptr,
                    Location where = Location::current()) {
  const Derived& m = values.derived();
  const bool is_vector = Derived::IsVectorAtCompileTime;
  const Shape shape = is_vector ? Shape(m.size()) : Shape(m.rows(), m.cols());
  const Shape strides = is_vector ? Shape(m.innerStride()) : Shape(m.rowStride(), m.colStride());
  return detail::borrow_strided("borrow_eigen", m.data(), dtype_of<typename Derived::Scalar>, shape,
                                {.strides = strides, .owner = std::move(owner)}, where);
}
/// A tensor over a temporary matrix would dangle. Use `from_eigen`.
template <class Derived>
void borrow_eigen(const Eigen::PlainObjectBase<Derived>&& values,
                  std::shared_ptr<const void> owner = nullptr,
                  Location where = Location::current()) = delete;

}  // namespace spool
