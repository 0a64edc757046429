#pragma once

// The gate. An op constructs an `Op` before it does anything else, and makes its own checks through
// it. Then it calls other ops, or applies a primitive (see primitive.hpp) to its arguments:
//
//   const Op op("matmul", where, {{"a", a}, {"b", b}});
//   op.require_same_floating_dtype();
//   return op.apply(Matmul{});

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "autograd/autocast.hpp"
#include "autograd/numerics.hpp"
#include "autograd/recorder.hpp"
#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/pinned.hpp"
#include "core/storage.hpp"
#include "core/tracing.hpp"
#include "ops/attributes.hpp"

namespace spool::detail {

/// One argument of an op, under the name that errors give it.
struct Arg {
  Arg() = default;
  Arg(const char* name, const Tensor* tensor, const Scalar* number, bool is_expiring)
      : name(name), tensor(tensor), number(number), is_expiring(is_expiring) {}
  Arg(const char* name, const Tensor& tensor) : name(name), tensor(&tensor) {}
  Arg(const char* name, const Argument& argument)
      : Arg(name, argument.tensor, argument.tensor == nullptr ? &argument.number : nullptr,
            argument.expiring != nullptr) {}

  const char* name = nullptr;
  const Tensor* tensor = nullptr;  ///< This and the next are null for an omitted argument.
  const Scalar* number = nullptr;
  int index = -1;            ///< Its place, if it is one of a list.
  bool is_expiring = false;  ///< It is an rvalue, whose buffer the op may take.
};

/// An argument that the caller may leave undefined.
inline Arg optional_arg(const char* name, const Tensor& tensor) {
  return tensor.defined() ? Arg(name, tensor) : Arg();
}

/// What a rule needs to have saved: some of these, joined by `|`.
enum Slot : std::uint16_t {
  arg0 = 1U << 0U,
  arg1 = 1U << 1U,
  arg2 = 1U << 2U,
  all_args = 0xffU,
  result = 1U << 8U
};
using Slots = unsigned;

/// The results from `first` up to `end`.
constexpr Slots results(unsigned first, unsigned end) {
  return (Slots{result} << end) - (Slots{result} << first);
}

/// Gives an outline one node for `outputs`, in place of those that they were made by.
void outline_whole(const char* name, std::span<const Arg> args, std::span<Tensor> outputs,
                   Attributes attributes);

class Op;
template <class P>
using ResultOf = decltype(std::declval<const P&>().run(std::declval<const Op&>()));

class Op : Pinned {
 public:
  /// Refuses tensors that are undefined, on different devices, or on another thread's tape.
  Op(const char* name, Location where, std::initializer_list<Arg> args);
  /// The same for an op that may fuse with what made an argument, and so calls `settle` itself.
  struct Fusing {};
  Op(const char* name, Location where, std::initializer_list<Arg> args, Fusing /*tag*/);
  /// The same for a list of tensors.
  Op(const char* name, Location where, const char* list_name, const std::vector<Tensor>& tensors);
  /// The same for a call of the library's own. With no tensors, it is on `device`.
  Op(const char* name, Device device, std::span<const Arg> args = {});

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

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] std::span<const Arg> args() const { return args_; }
  /// An argument. One that is a number, or was omitted, is undefined.
  const Tensor& operator[](std::size_t i) const {
    static constinit const Tensor nothing;
    return args_[i].tensor != nullptr ? *args_[i].tensor : nothing;
  }
  /// Whether an argument is an rvalue whose memory nothing else can see, and so may be overwritten.
  [[nodiscard]] bool is_spare(std::size_t i) const {
    return args_[i].is_expiring && is_exclusive(*args_[i].tensor) &&
           std::ranges::count(args_, args_[i].tensor, &Arg::tensor) == 1;
  }
  /// Moves from a spare argument.
  Tensor take(std::size_t i) const {
    Tensor taken = std::move(*const_cast<Tensor*>(args_[i].tensor));
    TensorAccess::set_identity(taken, {});
    return taken;
  }
  /// The first tensor, if all are known to have its shape and dtype; or else null.
  [[nodiscard]] const Tensor* one_of_alike() const { return one_of_alike_; }

  /// Whether the values of an argument have not been written yet: see core/deferred.hpp.
  [[nodiscard]] bool has_deferred() const { return has_deferred_; }
  /// Writes those of the arguments from `first` on.
  void settle(std::size_t first = 0) const;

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
  [[nodiscard]] bool is_recorded() const { return followed_ != 0; }

  /// Whether one does, or may when a graph that is being traced is run.
  [[nodiscard]] bool may_be_recorded() const { return is_recorded() || Tracing::active != nullptr; }

  /// Runs a primitive on the arguments, and shows it to whatever tapes and tracer are listening.
  template <class P>
  ResultOf<P> apply(const P& primitive) const;

  /// Returns the `result` of an op that is made of others. An outline shows the op itself, with
  /// these attributes, since how it is made depends on sizes, or since other formats have it whole.
  template <class... Pairs>
  Tensor whole(Tensor result, const Pairs&... attributes) const {
    if (Tracing::is_outlining()) outline_whole(name_, args_, {&result, 1}, named(attributes...));
    return result;
  }

  // The last steps of `apply`, which a custom op takes by itself.

  /// Gives the outputs their identities, and returns whether to record them. Under `CheckNumerics`
  /// it refuses a NaN that no argument held.
  bool identify_outputs(std::span<Tensor> outputs) const {
    if (outputs.empty() || !is_floating_point(outputs.front().dtype())) return false;
    for (Tensor& out : outputs) {
      if (checks_numerics()) require_sound(out);
      is_recorded() ? identify(out, lineage_.from_parameters) : make_constant(out, lineage_);
    }
    return is_recorded();
  }
  void record(std::span<const Tensor> outputs, ShortList<Saved> saved, Rule rule) const;

 protected:
  /// For a gate that names its arguments one by one, and then admits them.
  Op(const char* name, Location where)
      : call_(name, where), name_(name), called_by_user_(where.known()) {}
  void add(const Arg& arg) {
    // Field by field: a wide copy of what was just written narrowly would stall the processor.
    new (&named_.args[args_.size()]) Arg(arg.name, arg.tensor, arg.number, arg.is_expiring);
    args_ = {named_.args, args_.size() + 1};
  }
  /// It leaves deferred arguments as they are.
  void admit();

  const Tensor* one_of_alike_ = nullptr;

 private:
  static constexpr std::size_t most_named_args = 5;

  /// Room for the usual few arguments, which is not cleared first.
  union NamedArgs {
    NamedArgs() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
    Arg args[most_named_args];
  };
  union NamedIdentities {
    NamedIdentities() {}  // NOLINT(modernize-use-equals-default)
    Identity each[most_named_args];
  };
  struct Listed {
    std::vector<Arg> args;
    std::vector<Identity> identities;
  };

  void save_inputs(Slots needs, ShortList<Saved>& saved) const;
  static void save_outputs(Slots needs, std::span<const Tensor> outputs, ShortList<Saved>& saved);
  void require_sound(const Tensor& out) const;
  void note_stale(std::size_t arg);
  void ask_tapes(Identity all);
  [[noreturn]] void refuse_devices(const Arg& a, const Arg& b) const;
  [[nodiscard]] std::vector<Shown> shown() const;

  Call call_;
  AutocastScope autocast_;
  const char* name_;
  bool called_by_user_;
  bool has_deferred_ = false;
  Device device_;
  Slots followed_ = 0;  ///< A bit for each argument that a tape follows. The last is for the rest.
  Lineage lineage_;

  // Identities are copied, since an rvalue argument may be gone by the time the op is recorded.
  std::span<const Arg> args_;
  Identity* identities_ = named_identities_.each;
  NamedArgs named_;
  NamedIdentities named_identities_;
  std::unique_ptr<Listed> listed_;
};

/// `t` as float32 if it is a 16-bit float, and as int64 if it is not a float. Unlike `widened`,
/// this is recorded. An undefined tensor stays so.
inline Tensor in_arithmetic_type(const Tensor& t) {
  return t.defined() && t.dtype() != arithmetic_type(t.dtype()) ? t.to(arithmetic_type(t.dtype()))
                                                                : t;
}

/// `weight.to(dtype)`, for another dtype. On the host, a weight that is used again keeps that.
Tensor converted_weight(const Tensor& weight, DType dtype);

}  // namespace spool::detail
