#pragma once

// The host program's simulation, which knows nothing of Spool: steady heat flow in a square plate
// whose edge is held at 0. It solves -div(k grad u) = f by finite volumes, as A(k) u = f.

#include <Eigen/SparseCholesky>
#include <vector>

namespace heat {

class Plate {
 public:
  /// `k` is the conductivity of each cell. Cell (i, j) is unknown number `i * k.cols() + j`.
  explicit Plate(const Eigen::MatrixXd& k);

  /// The temperatures, with a column for each column of `f`.
  [[nodiscard]] Eigen::MatrixXd solve(const Eigen::MatrixXd& f) const { return factors_.solve(f); }

  /// For each cell, the derivative of trace(a' A(k) b) with respect to its conductivity.
  [[nodiscard]] Eigen::MatrixXd sensitivity(const Eigen::MatrixXd& a,
                                            const Eigen::MatrixXd& b) const;

 private:
  /// Each cell adds `weight * k` to the conductance towards each of its four neighbours.
  struct Face {
    Eigen::Index cell;
    Eigen::Index neighbour;  ///< -1 at the edge.
    double weight;
  };

  Eigen::Index rows_;
  Eigen::Index columns_;
  std::vector<Face> faces_;
  Eigen::SimplicialLDLT<Eigen::SparseMatrix<double>> factors_;
};

}  // namespace heat
