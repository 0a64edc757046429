#include "cpu/products/mending.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/total.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"

namespace spool::cpu {
namespace {

template <class T, class Map>
Tensor mapped(const Tensor& t, const Map& map) {
  Tensor out = allocate_like(t, dtype_of<T>);
  launch(kernel::Copy{t, out});
  std::transform(address<T>(out), address<T>(out) + out.numel(), address<T>(out), map);
  return out;
}

/// The product of the finite values is one call of `multiply`. The terms that are left are counted
/// by more calls, with and without their signs, and those counts say what they add up to.
template <class T>
void absorb(const Tensor& a, const Tensor& b, const Tensor& out, const Bilinear& multiply) {
  const bool is_odd[] = {!is_finite(a), !is_finite(b)};
  if (!is_odd[0] && !is_odd[1]) return;
  const auto finite_part = [](T x) { return std::isfinite(x) ? x : 0; };
  multiply(mapped<T>(a, finite_part), mapped<T>(b, finite_part), out);

  const Tensor part = allocate_like(out, out.dtype());
  const auto count_terms = [&](T (*worth)(T)) {
    const auto if_odd = [worth](T x) { return std::isfinite(x) ? 0 : worth(x); };
    std::vector<T> counts(out.numel());
    for (const int side : {0, 1}) {
      if (!is_odd[side]) continue;
      multiply(side == 0 ? mapped<T>(a, if_odd) : mapped<T>(a, worth),
               side == 1 ? mapped<T>(b, if_odd) : mapped<T>(b, worth), part);
      for (std::int64_t i = 0; i < out.numel(); ++i) counts[i] += address<T>(part)[i];
    }
    return counts;
  };
  const std::vector<T> all = count_terms([](T x) -> T { return x != 0; });
  const std::vector<T> balance = count_terms([](T x) -> T { return (x > 0) - (x < 0); });
  for (std::int64_t i = 0; i < out.numel(); ++i) {
    if (all[i] == 0) continue;
    const T direction = std::abs(balance[i]) == all[i] ? balance[i] : 0;
    address<T>(out)[i] += direction * std::numeric_limits<T>::infinity();
  }
}

/// A factor that is not finite spoils a whole row or column of a product, so the first of each
/// shows whether there is one.
template <class T>
bool has_finite_edges(const Tensor& products) {
  const std::int64_t rows = products.shape()[-2];
  const std::int64_t columns = products.shape()[-1];
  const T* const end = address<T>(products) + products.numel();
  int odd = 0;
  for (const T* matrix = address<T>(products); matrix < end; matrix += rows * columns) {
    for (std::int64_t j = 0; j < columns; ++j) odd |= matrix[j] * 0 != 0;
    for (std::int64_t i = 1; i < rows; ++i) odd |= matrix[i * columns] * 0 != 0;
  }
  return odd == 0;
}

}  // namespace

bool is_finite(const Tensor& t) { return !find_beyond({&t, 1}, HUGE_VAL); }

void make_absorbing(const Tensor& a, const Tensor& b, const Tensor& out, const Bilinear& multiply) {
  with_real(out.dtype(), [&]<class T>(T) { absorb<T>(a, b, out, multiply); });
}

void mend_overflow(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out,
                   const Affine& multiply) {
  if (out.dtype() == DType::float16 || is_finite(out)) return;  // Its products fit float32.
  const double unit = factor_unit(out.dtype());
  const auto in_units = [unit](double x) { return x * unit; };
  const Tensor again = allocate_like(out, DType::float64);
  multiply(mapped<double>(a, in_units), mapped<double>(b, in_units),
           bias.defined() ? mapped<double>(mapped<double>(bias, in_units), in_units) : bias, again);
  const Tensor first = mapped<double>(out, std::identity());
  for (std::int64_t i = 0; i < out.numel(); ++i) {
    if (!std::isfinite(address<double>(first)[i]))
      address<double>(first)[i] = address<double>(again)[i] / unit / unit;
  }
  launch(kernel::Copy{first, out});
}

void mend_product(const kernel::Matmul& call) {
  if (take_overflow()) {
    mend_overflow(call.a, call.b, call.bias, call.out,
                  [](const auto&... t) { launch(kernel::Matmul{t..., Mending::none}); });
  }
  if (call.mending != Mending::absorbing) return;
  produce(call.out, [&]<class T>(T, const Tensor& wide) {
    if (wide.dtype() != call.out.dtype()) launch(kernel::Copy{call.out, wide});
    if (has_finite_edges<T>(wide)) return;
    absorb<T>(call.a, call.b, wide, [](const Tensor& a, const Tensor& b, const Tensor& to) {
      launch(kernel::Matmul{a, b, {}, to});
    });
  });
}

}  // namespace spool::cpu
