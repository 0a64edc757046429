#include <spool/eigen.hpp>

#include "support.hpp"

TEST_SUITE_BEGIN("interop");

namespace {

/// Element (i, j) is 10 i + j.
Tensor numbered() { return ((arange(3, f64).unsqueeze(1) * 10) + arange(4, f64).unsqueeze(0)); }

template <class Matrix>
Matrix numbered_matrix() {
  Matrix m(3, 4);
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 4; ++j) m(i, j) = (10 * i) + j;
  }
  return m;
}

template <class Values>
concept Borrowable = requires(Values&& values) { borrow_eigen(std::forward<Values>(values)); };
template <class T>
concept Mappable = requires(T&& tensor) { eigen_matrix<double>(std::forward<T>(tensor)); };

static_assert(Borrowable<Eigen::MatrixXd&> && !Borrowable<Eigen::MatrixXd>);
static_assert(Mappable<Tensor&> && !Mappable<Tensor>);

}  // namespace

TEST_CASE("a map shows a tensor's own memory, with any strides") {
  const auto expected = numbered_matrix<Eigen::MatrixXd>();
  const Tensor t = numbered();
  CHECK(eigen_matrix<double>(t) == expected);
  CHECK(eigen_matrix<double>(t).data() == t.data<double>().data());
  const Tensor turned = t.transpose(0, 1);
  CHECK(eigen_matrix<double>(turned) == expected.transpose());
  const Tensor corner = t.slice(0, 1).slice(1, 1, 4, 2);
  CHECK(eigen_matrix<double>(corner) == Eigen::Matrix2d{{11, 13}, {21, 23}});
  const Tensor column = t.select(1, 2);
  CHECK(eigen_vector<double>(column) == Eigen::Vector3d(2, 12, 22));

  const Tensor far = t.to(accelerator());
  const Tensor repeated = column.expand({2, 3});
  REFUSES(DeviceError, "host code may not read", eigen_matrix<double>(far));
  REFUSES(DTypeError, "holds float64, not float32", eigen_matrix<float>(t));
  REFUSES(ShapeError, "rank 2, not 1", eigen_vector<double>(t));
  REFUSES(ShapeError, "expanded", eigen_matrix<double>(repeated));
}

TEST_CASE_TEMPLATE("element (i, j) of a matrix stays so, however it is stored", Matrix,
                   Eigen::MatrixXd, Eigen::Array<float, 3, 4, Eigen::RowMajor>) {
  auto m = numbered_matrix<Matrix>();
  const Tensor t = numbered();
  const auto check = [](const auto& values, const Tensor& expected) {
    CHECK(error_of(from_eigen(values), expected) == 0);
    CHECK(error_of(borrow_eigen(values), expected) == 0);
  };
  check(m, t);
  check(m.transpose(), t.transpose(0, 1));
  check(m.block(1, 1, 2, 3), t.slice(0, 1).slice(1, 1));
  check(m.row(1), t.select(0, 1));
  check(m.col(2), t.select(1, 2));
  check(m.topRows(0), t.slice(0, 0, 0));
  CHECK(error_of(from_eigen(m + m), t * 2) == 0);

  const Tensor copied = from_eigen(m);
  const Tensor borrowed = borrow_eigen(m);
  m(2, 1) = -1;
  CHECK(reals(copied)[9] == 21);
  CHECK(reals(borrowed)[9] == -1);
}

TEST_CASE("a parameter maps as its value does") {
  const nn::Linear layer(2, 3);
  CHECK(eigen_matrix<float>(layer.weight)(2, 1) == layer.weight.to_vector<float>()[5]);
  CHECK(eigen_vector<float>(layer.bias).data() == layer.bias.data<float>().data());
}

TEST_CASE("the map of a parameter keeps its values through a step") {
  const Parameter w("w", ones({2, 2}));
  optim::SGD sgd({w}, {.lr = 1});
  const auto before = eigen_matrix<float>(w);
  Tape tape;
  sgd.step(tape.backward(sum(w)));
  CHECK((before * before).sum() == 8);
  CHECK((before - eigen_matrix<float>(w)).sum() == 4);
}

TEST_SUITE_END();
