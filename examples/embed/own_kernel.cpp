// Checks an op that is made of a CUDA kernel of our own.

#include <cstdio>
#include <spool/spool.hpp>

#include "softsign.hpp"

int main() {
  using namespace spool;
  try {
    const Tensor x = randn({3, 5}, {DType::float64, Device::cuda()});
    gradcheck(softsign, x);
    fmt::print("{}\nIts gradient agrees with finite differences.\n", softsign(x));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
