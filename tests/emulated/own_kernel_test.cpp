#include "embed/softsign.hpp"
#include "support.hpp"

TEST_SUITE_BEGIN("emulated");

TEST_CASE("the example's own kernel runs in order with Spool's, on any GPU") {
  for (const Device device : {Device::cuda(1), Device::cuda(0)}) {
    const Tensor x = (noise({30, 20}, 1).to(device) * 3).transpose(0, 1);
    CHECK(error_of(softsign(x + 1) * 2, 2 * (x + 1) / (1 + abs(x + 1))) < 1e-15);
    CHECK(gradcheck(softsign, x.slice(0, 0, 2).slice(1, 0, 3)));
  }
  CHECK_THROWS_AS(static_cast<void>(softsign(noise({2}, 1))), DeviceError);
}

TEST_SUITE_END();
