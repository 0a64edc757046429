// Brings matrix products to a form that cuBLAS takes, with as few copies as it can.

#include "cuda/products.hpp"
#include "cuda/strides.hpp"

namespace spool::cuda {
namespace {

/// Where the matrices of a product's three tensors start, in bytes.
struct Batches {
  explicit Batches(const Product& p) {
    std::ranges::transform(std::array{p.a, p.b, p.out}, firsts, address<std::byte>);
    for (std::int64_t d = p.out.dim() - 3; d >= 0; --d) {
      const auto step = [&](const Tensor& t) {
        return t.strides()[d] * static_cast<std::int64_t>(element_size(t.dtype()));
      };
      strides.add(p.out.shape()[d], {step(p.a), step(p.b), step(p.out)});
    }
  }

  /// cuBLAS cannot see the addresses in a table, and takes them to be aligned.
  [[nodiscard]] bool are_aligned() const {
    const auto holds = [&](int n) {
      return is_aligned(firsts[n]) && strides.common_step(n) % 16 == 0;
    };
    return holds(0) && holds(1) && holds(2);
  }

  std::byte* firsts[3] = {};
  Strides<3> strides;
};

__global__ void list_matrices(const __grid_constant__ Batches batches, std::byte** table) {
  for (const std::int64_t i : items(batches.strides.count)) {
    const auto at = batches.strides.offsets(i);
    for (int n = 0; n < 3; ++n)
      table[(n * batches.strides.count) + i] = batches.firsts[n] + at.of[n];
  }
}

Tensor row_major_of(const Tensor& t) { return laid_out(t, row_major(t.shape().size())); }

/// `t` [..., rows, columns] as [batch, rows, columns]. It is copied if no one stride spans the
/// batch.
Tensor as_batch(const Tensor& t) {
  const Shape shape = {t.numel() / t.shape()[-2] / t.shape()[-1], t.shape()[-2], t.shape()[-1]};
  const std::optional<Shape> strides = reshaped_strides(t, shape);
  return strides ? view_of(t, shape, *strides) : as_batch(row_major_of(t));
}

void make_plainly(Product p) {
  const Device device = p.out.device();
  const bool widens = p.a.dtype() == DType::bfloat16 && !Gpu::of(device).has_bfloat16;
  for (Tensor* t : {&p.a, &p.b}) {
    if (widens) *t = widened(*t);
    if (!lies_as_matrices(*t)) *t = row_major_of(*t);
  }
  if (p.bias.defined() && !widens && multiply_with_bias(p)) return;
  const Batches batches(p);
  if ((batches.strides.rank > 1 || !p.out.is_contiguous()) && batches.are_aligned() && !widens &&
      !p.bias.defined()) {
    const Tensor table = scratch<void*>(3 * batches.strides.count, device);
    enqueue(device, list_matrices, grid_for(batches.strides.count), batches,
            address<std::byte*>(table));
    multiply(p, false, table);
    return;
  }
  const bool is_direct = !widens && p.out.is_contiguous();
  const Tensor out =
      is_direct ? p.out : allocate(p.out.shape(), widens ? DType::float32 : p.out.dtype(), device);
  if (p.bias.defined()) launch(kernel::Copy{p.bias, out});
  multiply({.a = as_batch(p.a), .b = as_batch(p.b), .out = as_batch(out), .scale = p.scale},
           p.bias.defined());
  if (!is_direct) launch(kernel::Copy{out, p.out});
}

}  // namespace

void make(std::span<const Product> products) {
  for (const Product& p : products) make_plainly(p);
  mend(products);
}

template <>
void compute(const kernel::Matmul& call) {
  const auto& [a, b, bias, out, mending] = call;
  if (out.numel() == 0) return;
  if (a.numel() > 0) {
    make(std::array{Product{a, b, out, laid_out(bias, row_major(1)), mending}});
  } else {
    bias.defined() ? launch(kernel::Copy{bias, out}) : launch(kernel::Fill{0, out});
  }
}

template <>
void compute(const kernel::LinearGradients& call) {
  const auto& [x, weight, dy, dx, dweight] = call;
  make(std::array{Product{dy, weight, dx, {}, Mending::absorbing},
                  Product{flipped(dy), x, dweight, {}, Mending::absorbing}});
}

}  // namespace spool::cuda
