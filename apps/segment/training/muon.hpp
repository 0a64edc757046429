#pragma once

#include <spool/optim/optimizer.hpp>

namespace spool::segment {

/// Muon (Jordan and others), for filters [out, in, kernel...]: Nesterov momentum, whose step is
/// made nearly orthogonal as a matrix. The directions that rare classes need then move as fast as
/// the common ones, which in a short run is worth several times Adam's steps.
class Muon : public optim::Optimizer {
 public:
  explicit Muon(const std::vector<Parameter>& filters) : Optimizer(filters) {}

 private:
  void update(optim::Update& update) override;
};

/// `matrix` with each singular value that is not tiny moved near to 1. It is quickest for one that
/// has more rows than columns.
Tensor orthogonalized(const Tensor& matrix);

}  // namespace spool::segment
