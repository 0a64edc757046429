#include "heat.hpp"

#include <stdexcept>

namespace heat {

using Eigen::Index;
using Eigen::MatrixXd;

Plate::Plate(const MatrixXd& k) : rows_(k.rows()), columns_(k.cols()) {
  if (!(k.array() > 0).all()) throw std::invalid_argument("a conductivity is not positive");
  for (Index cell = 0; cell < k.size(); ++cell) {
    for (const auto& [down, right] : {std::pair(-1, 0), {1, 0}, {0, -1}, {0, 1}}) {
      const Index i = (cell / columns_) + down;
      const Index j = (cell % columns_) + right;
      const bool is_inside = i >= 0 && i < rows_ && j >= 0 && j < columns_;
      // Two cells' conductivities are averaged. The edge is only half a cell away.
      faces_.push_back(is_inside ? Face{cell, (i * columns_) + j, 0.5} : Face{cell, -1, 2});
    }
  }

  std::vector<Eigen::Triplet<double, Index>> entries;
  for (const auto& [cell, neighbour, weight] : faces_) {
    const double conductance = weight * k(cell / columns_, cell % columns_);
    entries.emplace_back(cell, cell, conductance);
    if (neighbour < 0) continue;
    entries.emplace_back(neighbour, neighbour, conductance);
    entries.emplace_back(cell, neighbour, -conductance);
    entries.emplace_back(neighbour, cell, -conductance);
  }
  Eigen::SparseMatrix<double> matrix(k.size(), k.size());
  matrix.setFromTriplets(entries.begin(), entries.end());
  factors_.compute(matrix);
}

MatrixXd Plate::sensitivity(const MatrixXd& a, const MatrixXd& b) const {
  MatrixXd result = MatrixXd::Zero(rows_, columns_);
  for (const auto& [cell, neighbour, weight] : faces_) {
    const double flow = neighbour < 0
                            ? a.row(cell).dot(b.row(cell))
                            : (a.row(cell) - a.row(neighbour)).dot(b.row(cell) - b.row(neighbour));
    result(cell / columns_, cell % columns_) += weight * flow;
  }
  return result;
}

}  // namespace heat
