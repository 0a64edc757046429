#include "training/muon.hpp"

#include <spool/spool.hpp>

namespace spool::segment {
namespace {

constexpr double momentum = 0.9;
constexpr double weight_decay = 0.05;

}  // namespace

Tensor orthogonalized(const Tensor& matrix) {
  // Newton-Schulz: each round takes a singular value s to a s + b s^3 + c s^5.
  constexpr int rounds = 4;
  constexpr double a = 3.4445;
  constexpr double b = -4.775;
  constexpr double c = 2.0315;
  Tensor x = matrix / (sqrt(sum(square(matrix))) + 1e-12);
  const Tensor first = a * eye(x.size(1), {x.dtype(), x.device()});
  for (int round = 0; round < rounds; ++round) {
    const Tensor gram = matmul(x.transpose(0, 1), x);
    x = matmul(x, first + (b * gram) + (c * matmul(gram, gram)));
  }
  return x;
}

void Muon::update(optim::Update& update) {
  Tensor& buffer = update.state["momentum_buffer"];
  buffer = buffer.defined() ? (momentum * buffer) + update.gradient : update.gradient;
  // As [kernel..., in, out], which is how filters lie in memory.
  const std::int64_t rank = update.value.dim();
  Dims order;
  Dims back = {rank - 1, rank - 2};
  for (std::int64_t d = 2; d < rank; ++d) {
    order.push_back(d);
    back.push_back(d - 2);
  }
  order.push_back(1);
  order.push_back(0);
  const Tensor ahead = ((momentum * buffer) + update.gradient).permute(order);
  const Tensor step = orthogonalized(ahead.flatten(0, -2)) * update.lr;
  update.value =
      (update.value * (1 - (update.lr * weight_decay))) - step.reshape(ahead.shape()).permute(back);
}

}  // namespace spool::segment
