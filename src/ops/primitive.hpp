#pragma once

// A primitive is an op as data: a plain struct of attributes, which never holds a tensor. Each goes
// through `Op::apply`, where tapes and tracers listen. Every op is made of them, but for those like
// `zeros`, whose results are constants, and a user's `custom_op`.
//
//   struct Cumsum {
//     Tensor run(const Op& op) const;       the result, or an array of them, from op[0], op[1] ...
//     void vjp(Step& step) const;           the gradients of the inputs, in ordinary ops
//     Tensors batch(Batch& batch) const;    the result for a batch of samples, for `vmap`
//     std::int64_t dim;
//   };
//
// The op has made the checks, and `run` takes inputs in any layout. These members are optional:
//
//   needs(input)      What the gradient of that input needs to have saved.
//   attributes()      Those that the shapes do not show, for a graph that is printed or exported.
//   composed(inputs)  The same function in simpler ops. It serves for a missing `vjp`, and for
//                     `Batch::compose`.
//   fused_vjp(step)   The gradients from a kernel, if it returns true. No tape or tracer can see
//                     into a kernel, so it is tried only when none is looking.
//   differentiable    How many outputs have gradients, if not only the first.
//   is_random         Whether each call gives other values.

#include <array>
#include <bit>
#include <memory>
#include <span>
#include <string>
#include <typeinfo>

#include "core/pinned.hpp"
#include "core/tracing.hpp"
#include "ops/graph/batch.hpp"
#include "ops/op.hpp"

namespace spool::detail {

/// Any primitive, as a graph holds it.
class Primitive : Pinned {
 public:
  Primitive() = default;
  virtual ~Primitive() = default;

  virtual void run(const Op& op, std::span<Tensor> outputs) const = 0;
  /// Applies it to `inputs` as they are, or by its batch rule.
  virtual Tensors apply(Batch& inputs, bool is_batched) const = 0;
  [[nodiscard]] virtual bool is_random() const = 0;
  /// That of its struct.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Attributes attributes() const = 0;
  /// "Cumsum{dim=1}".
  [[nodiscard]] std::string text() const;
};

/// Runs `primitive`, and adds it to the active tracer's graph.
void trace(const Op& op, std::shared_ptr<const Primitive> primitive, std::span<Tensor> outputs);

/// Whether a tape or a tracer would see the ops of a rule.
bool is_observed(const Step& step);
/// Gives the inputs, all of which were saved, their gradients through `composed`.
void vjp_through(Step& step, const ListToList& composed);

inline std::span<Tensor> each_of(Tensor& result) { return {&result, 1}; }
inline std::span<Tensor> each_of(std::span<Tensor> results) { return results; }

template <class P>
class PrimitiveOf final : public Primitive {
 public:
  explicit PrimitiveOf(P primitive) : own_(std::move(primitive)) {}

  void run(const Op& op, std::span<Tensor> outputs) const override {
    ResultOf<P> result = own_.run(op);
    std::ranges::move(each_of(result), outputs.begin());
  }
  Tensors apply(Batch& inputs, bool is_batched) const override {
    return is_batched ? own_.batch(inputs) : inputs.apply(own_);
  }
  [[nodiscard]] bool is_random() const override {
    return requires { P::is_random; };
  }
  [[nodiscard]] std::string name() const override { return describe(typeid(P)); }
  [[nodiscard]] Attributes attributes() const override {
    if constexpr (requires { own_.attributes(); }) return own_.attributes();
    return {};
  }

 private:
  P own_;
};

template <class P>
concept HasVjp = requires(const P& primitive, Step& step) { primitive.vjp(step); };
template <class P>
concept HasComposed = requires(const P& primitive) { primitive.composed(Tensors()); };
template <class P>
concept HasFusedVjp = requires(const P& primitive, Step& step) { primitive.fused_vjp(step); };

/// The one place where a fused gradient and a composed one are chosen between.
template <class P>
Rule rule_of(const P& primitive) {
  if constexpr (!HasFusedVjp<P> && requires { +primitive.vjp; }) {
    return primitive.vjp;  // It needs no attributes, so the tape keeps none.
  } else {
    return [primitive](Step& step) {
      if constexpr (HasFusedVjp<P>) {
        if (!is_observed(step) && primitive.fused_vjp(step)) return;
      }
      if constexpr (HasVjp<P>) {
        primitive.vjp(step);
      } else {
        vjp_through(step, [&](const Tensors& inputs) { return primitive.composed(inputs); });
      }
    };
  }
}

template <class P>
[[gnu::cold]] ResultOf<P> traced(const Op& op, const P& primitive) {
  ResultOf<P> outputs;
  trace(op, std::make_shared<PrimitiveOf<P>>(primitive), each_of(outputs));
  return outputs;
}

template <class P>
ResultOf<P> Op::apply(const P& primitive) const {
  // Inputs are saved first, so that `run` does not find a needed one spare.
  Slots needs = 0;
  if constexpr (requires { primitive.needs(0); }) {
    for (Slots rest = followed_; rest != 0; rest &= rest - 1)
      needs |= primitive.needs(std::countr_zero(rest));
  }
  ShortList<Saved> saved;
  if (needs != 0) save_inputs(needs, saved);

  ResultOf<P> result = Tracing::active == nullptr ? primitive.run(*this) : traced(*this, primitive);

  if constexpr (HasVjp<P> || HasComposed<P>) {
    std::size_t count = 1;
    if constexpr (requires { P::differentiable; }) count = P::differentiable;
    const std::span<Tensor> outputs = each_of(result);
    if (identify_outputs(outputs.first(count))) {
      if (needs >= Slot::result) save_outputs(needs, outputs, saved);
      record(outputs.first(count), std::move(saved), rule_of(primitive));
    }
  }
  return result;
}

template <class P>
Tensors Batch::apply(const P& primitive) {
  ResultOf<P> result = Op(op_, device_, args_).apply(primitive);
  const std::span<Tensor> outputs = each_of(result);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace spool::detail
