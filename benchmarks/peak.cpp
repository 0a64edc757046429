// Prints one core's peak in GFLOP/s: independent float32 multiply-adds, in registers.

#include <Eigen/Core>
#include <array>
#include <cstdio>

#include "timing.hpp"

int main() {
  using Traits = Eigen::internal::packet_traits<float>;
  constexpr int turns = 1'000'000;
  constexpr int sums_at_once = 12;
  volatile float unknown = 0.5F;
  const double ms = benchmark::median_ms(0.5, [&] {
    const Traits::type factor = Traits::type{} + unknown;
    std::array<Traits::type, sums_at_once> sums;
    for (Traits::type& sum : sums) sum = Traits::type{} + unknown;
    for (int turn = 0; turn < turns; ++turn) {
      for (Traits::type& sum : sums) sum = (sum * factor) + factor;
    }
    for (const Traits::type& sum : sums)
      unknown = Eigen::internal::predux(sum) / int{Traits::size} / 2;
  });
  std::printf("%.1f\n", 2.0 * turns * sums_at_once * int{Traits::size} / ms / 1e6);
}
