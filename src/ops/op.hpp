#pragma once

// The gate. An op constructs an `Op` before it does anything else, makes its own checks through
// it, calls one kernel, and records its backward rules:
//
//   const Op op("matmul", where, {{"a", a}, {"b", b}});
//   op.require_same_floating_dtype();
//   Tensor out = op.allocate(shape, a.dtype());
//   launch(kernel::Matmul{a, b, {}, out});
//   return op.record(out, rule({b}, [](const Tensor& g, const Tensor& b) { ... }),
//                         rule({a}, [](const Tensor& g, const Tensor& a) { ... }));

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "autograd/autocast.hpp"
#include "autograd/recorder.hpp"
#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace spool::detail {

/// One argument of an op, under the name that errors give it.
struct Arg {
  Arg() = default;
  Arg(const char* name, const Tensor& tensor) : name(name), tensor(&tensor) {}
  Arg(const char* name, const Argument& argument) : name(name), tensor(argument.tensor) {}

  const char* name = nullptr;
  const Tensor* tensor = nullptr;  ///< Null for a number, or an omitted argument.
  int index = -1;                  ///< Its place, if it is one of a list.
};

/// An argument that the caller may leave undefined.
inline Arg optional_arg(const char* name, const Tensor& tensor) {
  return tensor.defined() ? Arg(name, tensor) : Arg();
}

/// Something that a rule will need. It is only copied if the op is recorded.
struct Needed {
  Needed(const Tensor& tensor) : tensor(&tensor) {}
  Needed(const Argument& argument) : tensor(argument.tensor), number(&argument.number) {}

  const Tensor* tensor;
  const Scalar* number = nullptr;  ///< Read only if there is no tensor.
};

/// The rule for one input: `derive(g, needs...)` is its gradient.
template <std::size_t Count, class Derive>
struct InputRule {
  static constexpr std::size_t count = Count;
  std::array<Needed, Count> needs;
  Derive derive;
};

template <std::size_t Count, class Derive>
InputRule<Count, Derive> rule(const Needed (&needs)[Count], Derive derive) {
  return {std::to_array(needs), std::move(derive)};
}

template <class Derive>
InputRule<0, Derive> rule(Derive derive) {
  return {{}, std::move(derive)};
}

class Op {
 public:
  /// Refuses tensors that are undefined, on different devices, or on another thread's tape.
  Op(const char* name, Location where, std::initializer_list<Arg> args);
  /// The same for a list of tensors.
  Op(const char* name, Location where, const char* list_name, const std::vector<Tensor>& tensors);
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  ~Op() = default;

  /// Throws an error that shows every tensor argument.
  template <class Kind>
  [[noreturn]] void fail(std::string_view message, std::string fix = {}) const {
    detail::fail<Kind>(message, {shown(), std::move(fix)});
  }

  void require_floating(const char* name, const Tensor& tensor) const;
  void require_boolean(const char* name, const Tensor& tensor) const;
  /// Refuses a `tensor` whose dtype is not that of the first argument.
  void require_same_dtype(const char* name, const Tensor& tensor) const;
  void require_same_floating_dtype() const;
  void require_finite(const char* name, double option) const;
  /// Refuses an option that is not from 0 to 1.
  void require_share(const char* name, double option) const;
  /// `layout` says what the dims mean, such as "[N, C, H, W]".
  void require_rank(const char* name, const Tensor& tensor, std::int64_t rank,
                    const char* layout) const;
  /// Refuses a defined `tensor` that is not a vector of `size` values, one for each `unit`.
  void require_vector(const char* name, const Tensor& tensor, std::int64_t size,
                      const char* unit) const;

  [[nodiscard]] Device device() const { return device_; }
  Tensor allocate(const Shape& shape, DType dtype) const {
    return detail::allocate(shape, dtype, device_);
  }
  Tensor allocate(const Shape& shape, DType dtype, const Dims& order) const {
    return detail::allocate(shape, dtype, device_, order);
  }

  // `Autocast` acts on the outermost op only. One that it concerns calls itself again with
  // converted arguments, or converts them as it goes.

  /// Whether `lowered` would convert an argument.
  [[nodiscard]] bool lowers() const;
  /// `t` in the dtype of `Autocast`, if that is on and `t` is floating-point but not float64.
  Tensor lowered(const Tensor& t) const;
  /// Whether `raised` would convert an argument.
  [[nodiscard]] bool raises() const;
  /// `t` as float32, if `Autocast` is on and `t` is a 16-bit float.
  Tensor raised(const Tensor& t) const;

  /// Whether a tape follows any argument.
  [[nodiscard]] bool is_recorded() const { return recorded_; }

  /// Records `out` with one rule for each argument, in order; arguments that cannot have a gradient
  /// come last and need none. A rule's needs are saved only if its own argument is followed.
  template <class... Rules>
  Tensor record(Tensor& out, const Rules&... rules) const {
    if (!begin_record(out)) return std::move(out);
    ShortList<Saved> saved;
    saved.reserve((Rules::count + ...));
    std::size_t next = 0;
    (save(rules.needs, is_followed(identities_[next++]), saved), ...);
    detail::record(name_, identities_, out, std::move(saved),
                   [... derive = rules.derive](Step& step) {
                     Cursor cursor = {sizeof...(Rules)};
                     (apply(derive, std::make_index_sequence<Rules::count>(), step, cursor), ...);
                   });
    return std::move(out);
  }

  /// Records `out` with one rule for all arguments, for when their gradients share work.
  Tensor record_jointly(Tensor& out, std::initializer_list<Needed> needs, Rule rule) const;
  /// The same for several floating outputs, which stay where they are.
  void record_jointly(std::span<Tensor* const> outs, std::initializer_list<Needed> needs,
                      Rule rule) const;

  /// What `record` does for an op that no tape follows: it passes on the arguments' lineage, and
  /// under `CheckNumerics` refuses a NaN that no argument held.
  Tensor unrecorded(Tensor& out) const;

 private:
  static constexpr std::size_t most_named_args = 5;

  struct Cursor {
    std::size_t inputs;
    std::size_t input = 0;
    std::size_t saved = 0;
  };

  template <class Derive, std::size_t... I>
  static void apply(const Derive& derive, std::index_sequence<I...> /*needs*/, Step& step,
                    Cursor& at) {
    if (step.wants(at.input))
      step.give(at.input,
                derive(gradient_for(step, at.input, at.inputs), step.saved[at.saved + I]...));
    at = {at.inputs, at.input + 1, at.saved + sizeof...(I)};
  }

  static Tensor gradient_for(Step& step, std::size_t input, std::size_t inputs);
  static void save(std::span<const Needed> needs, bool wanted, ShortList<Saved>& saved);
  void require_sound(const Tensor& out) const;
  bool begin_record(Tensor& out) const;
  void refuse_scaled() const;
  void note_stale(std::size_t arg);
  void admit(std::span<Identity> identities);
  [[noreturn]] void refuse_devices(const Arg& a, const Arg& b) const;
  [[nodiscard]] std::vector<Shown> shown() const;

  Call call_;
  AutocastScope autocast_;
  const char* name_;
  bool called_by_user_;
  Device device_;
  bool recorded_ = false;
  Lineage lineage_;

  // Identities are copied, since an rvalue argument may be gone by the time the op is recorded.
  std::span<const Arg> args_;
  std::span<const Identity> identities_;
  std::array<Arg, most_named_args> named_args_;
  std::array<Identity, most_named_args> named_identities_;
  std::vector<Arg> listed_args_;
  std::vector<Identity> listed_identities_;
};

/// `t` as float32 if it is a 16-bit float, and as int64 if it is not a float. Unlike `widened`,
/// this is recorded. An undefined tensor stays so.
inline Tensor in_arithmetic_type(const Tensor& t) {
  return t.defined() && t.dtype() != arithmetic_type(t.dtype()) ? t.to(arithmetic_type(t.dtype()))
                                                                : t;
}

}  // namespace spool::detail
