// A host program with an Eigen and flags of its own. Its results and Spool's must agree.

#if defined(_OPENMP) || defined(Eigen) || defined(EIGEN_FAST_MATH) || \
    defined(SPOOL_BUILDING_LIBRARY)
#error "One of Spool's own flags has reached the host."
#endif

#include <spool/eigen.hpp>
#include <spool/spool.hpp>

static_assert(SPOOL_VERSION >= 100);

int main() {
  using namespace spool;
  const Eigen::MatrixXf a = Eigen::MatrixXf::Random(67, 45);
  const Eigen::MatrixXf b = Eigen::MatrixXf::Random(45, 53);
  const Eigen::MatrixXf own = ((a * b).array().tanh().exp() + 1).log().sqrt();
  const Tensor ours = sqrt(log(exp(tanh(matmul(borrow_eigen(a), from_eigen(b)))) + 1));
  const float difference = (eigen_matrix<float>(ours) - own).cwiseAbs().maxCoeff();
  fmt::print("Eigen {}.{}.{} with {}, fmt {}, Spool with {}{}\n", EIGEN_WORLD_VERSION,
             EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION, Eigen::SimdInstructionSetsInUse(),
             FMT_VERSION, cpu::instruction_set(), cuda::is_available() ? " and a GPU" : "");

  // An error crosses from the library as its own type.
  try {
    static_cast<void>(matmul(ours, ours));
  } catch (const ShapeError&) {
    return difference < 1e-5F ? 0 : 1;
  }
  return 2;
}
