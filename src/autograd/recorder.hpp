#pragma once

// The tapes that are open on this thread, and how ops and parameters write to them.

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "autograd/lineage.hpp"
#include "autograd/rule.hpp"
#include "core/pinned.hpp"
#include "core/storage.hpp"
#include "spool/tape.hpp"

namespace spool::detail {

struct Recording;

/// The run of the tapes that this thread has open, or last had.
constinit inline thread_local std::uint64_t last_own_run = 0;

void open_tape(const std::shared_ptr<Recording>& tape);
void close_tape(Recording& tape);
/// The tapes that are open and not paused.
std::vector<std::shared_ptr<Recording>> listening_tapes();

/// A tape that the library opens for itself, for a scope. It does not make modules train.
class OwnTape : Pinned {
 public:
  explicit OwnTape(bool watch_parameters = false);
  ~OwnTape() { close_tape(*tape_); }

  Recording& operator*() const { return *tape_; }
  Recording* operator->() const { return tape_.get(); }

 private:
  std::shared_ptr<Recording> tape_;
};

/// For a scope, the tapes that are open neither record nor make modules train.
class WithoutTapes : Pinned {
 public:
  WithoutTapes();
  ~WithoutTapes();

 private:
  NoGrad pause_;
  std::uint64_t outer_;
};

/// Whether an op on this tensor would be recorded now.
bool is_on_a_tape(Identity identity);
inline bool is_followed(Identity identity) {
  return identity.run != 0 && Storage::present_run != 0 && is_on_a_tape(identity);
}
bool is_followed(const Tensor& tensor);
/// Whether the tensor belongs to a tape that is open on another thread.
bool is_open_elsewhere(std::uint64_t run);
inline bool is_foreign(Identity identity) {
  return identity.run != 0 && identity.run != last_own_run && is_open_elsewhere(identity.run);
}
/// Whether `op` is a view or a conversion.
bool keeps_values(std::string_view op);

/// The line of the call, if an open tape recorded `tensor` as the output of `op`, or as a view or
/// conversion of that.
std::optional<Location> made_by(const Tensor& tensor, std::string_view op);

/// Whether a gradient of `tensor` could reach anything watched other than through `inputs`.
bool depends_beyond(const Tensor& tensor, const std::vector<Tensor>& inputs);

/// Whether two tensors have the same memory, and the same place on every tape.
bool is_same_tensor(const Tensor& a, const Tensor& b);

/// A copy of `tensor` that is fit to keep: a user may refill borrowed memory, and a small view
/// would hold its whole buffer.
Tensor kept(const Tensor& tensor);

/// For a scope, a constant that is a copy of one of these tensors has that tensor's identity. A
/// custom op's backward captures its outputs before they have one.
class IdentityAliases : Pinned {
 public:
  explicit IdentityAliases(std::span<const Tensor> tensors)
      : outer_(std::exchange(known, tensors)) {}
  ~IdentityAliases() { known = outer_; }

  static constinit inline thread_local std::span<const Tensor> known;

 private:
  std::span<const Tensor> outer_;
};

/// What tapes know `tensor` by.
inline Identity identity_of(const Tensor& tensor) {
  const Identity own = TensorAccess::identity(tensor);
  for (const Tensor& known : IdentityAliases::known) {
    if (own.run == 0 && TensorAccess::view(known) == TensorAccess::view(tensor))
      return TensorAccess::identity(known);
  }
  return own;
}

/// Gives `tensor` an identity that no tape knows yet.
void identify(Tensor& tensor, bool from_parameters);
/// Appends an entry for the newly identified `output` to each tape that follows one of `inputs`.
void record(const char* op, std::span<const Identity> inputs, const Tensor& output,
            ShortList<Saved> saved, Rule rule, std::size_t later_outputs = 0);
/// `input` under a new identity, as a source of `tape`.
Tensor record_watch(Recording& tape, const Tensor& input);
/// The value of a parameter. A trainable one is a source of each tape that watches parameters.
Tensor record_read(const Parameter& parameter);

/// Notes that `loss` was multiplied by `scale`, so that gradients which pass through it can say so.
void record_loss_scale(const Tensor& loss, double scale);
/// Notes that a derivative of `output` is being taken.
void record_derivative(const Tensor& output);
/// Notes that the rule of `output` holds tensors that the tape cannot see.
void record_closure(const Tensor& output);

}  // namespace spool::detail
