#include "autograd/shortcut.hpp"

#include "autograd/recorder.hpp"
#include "core/backend.hpp"
#include "core/storage.hpp"
#include "spool/detail/call.hpp"

namespace spool::detail {

Tensor shortcut(const formula::Any& formula, const Operand& g, const Operand& other) {
  const Tensor* const a = g.tensor;
  const Tensor* const b = other.tensor;
  if (a == nullptr || !is_floating_point(a->dtype()) || !is_dense(*a) || is_followed(*a)) return {};
  if (b != nullptr && (b->dtype() != a->dtype() || b->device() != a->device() ||
                       b->shape() != a->shape() || is_followed(*b)))
    return {};

  // Outside a rule, the gate must pass on where the operands came from.
  const auto is_marked = [](const Tensor* t) {
    const Identity identity = t != nullptr ? TensorAccess::identity(*t) : Identity();
    return identity.from_parameters || identity.from_tape || identity.from_scaled;
  };
  if ((is_marked(a) || is_marked(b)) && !Call::innermost().in_backward) return {};

  const auto is_spare = [](const Operand& x) {
    return x.expiring != nullptr && is_exclusive(*x.expiring);
  };
  Tensor* const spare = is_spare(g) ? g.expiring : (is_spare(other) ? other.expiring : nullptr);
  Tensor fresh = spare == nullptr ? allocate_like(*a, a->dtype()) : Tensor();
  Tensor& out = spare == nullptr ? fresh : *spare;
  std::array<Input, 2> inputs = {{{a, {}}, {b, {}}}};
  if (b == nullptr) inputs[1].number = other.number;
  launch(kernel::Map{formula, a->dtype(), inputs, out});
  TensorAccess::set_identity(out, {});
  return std::move(out);
}

}  // namespace spool::detail
