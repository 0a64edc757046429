#pragma once

// While a function is traced, the views of what it computes are stamped with their nodes in the
// graph. This is the part of the tracer that the tape and the tensor's own code must know of: a
// graph would silently lose whatever is done to a stamped tensor outside a primitive, so each such
// place gives the trace up. ops/graph/tracer.hpp has the rest.

#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>
#include <utility>

#include "core/pinned.hpp"
#include "core/storage.hpp"
#include "spool/parameter.hpp"

namespace spool::detail {

inline Stamp stamp_of(const Tensor& t) { return TensorAccess::view(t)->stamp; }
inline bool is_stamped(const Tensor& t) { return stamp_of(t).tracer != 0; }

class Tracing : Pinned {
 public:
  /// The graph of `vmap` is run at once, and a lasting one perhaps after parameters have changed.
  /// An outline is never run: see spool/detail/outline.hpp.
  enum class Purpose : std::uint8_t { vmap, lasting, outline };

  /// The tracer that notes this thread's ops, if any.
  static constinit inline thread_local Tracing* active = nullptr;
  static bool is_outlining() { return active != nullptr && active->purpose == Purpose::outline; }
  /// Whether a function is being traced on this thread, even if its tracer is paused.
  static bool is_open();
  /// Refuses a stamped tensor that has outlived its trace, or strayed to another thread.
  static void require_open(const char* name, const Tensor& t);

  /// If a tracer is active, throws and notes that no graph can stand for its function, which `does`
  /// something else as well. `vmap` then calls the function for each sample.
  static void give_up(std::string_view does, const char* fix = "do that outside the function");
  /// Notes the same, for a refusal that the caller is about to throw.
  static void note_refusal();
  /// The same for a change to parameters or buffers, which `vmap` refuses even in its loop.
  static void refuse_assignment(std::string_view name);
  static constinit inline thread_local bool is_in_a_loop = false;

  /// `value` as a read of `parameter`, which each run of the graph repeats.
  virtual Tensor read(const Parameter& parameter, const Tensor& value) = 0;
  /// `t` with a node in the graph.
  virtual Tensor adopt(const Tensor& t) = 0;
  /// Notes that a derivative of `output` is being taken.
  virtual void note_derivative(const Tensor& output) = 0;
  /// The line of the call, if `t` is the output of `op`, or a view or conversion of that.
  [[nodiscard]] virtual std::optional<Location> made_by(const Tensor& t,
                                                        std::string_view op) const = 0;

  const std::uint32_t id;
  Tracing* const outer;
  const Purpose purpose;

  /// Whether the graph outlasts the present values of parameters.
  const bool parameters_vary;
  /// The number of the first tape that the function opens itself.
  std::uint64_t first_tape = 0;
  /// The error that ended the trace, in case the function catches it.
  std::exception_ptr obstacle;
  bool has_assigned = false;
  /// Whether a layer took its mode from the tapes around the function.
  bool follows_mode = false;

 protected:
  /// Becomes the active tracer, until it is destroyed.
  explicit Tracing(Purpose purpose);
  ~Tracing();

 private:
  Tracing* was_active_;
};

/// For a scope, nothing is traced, and stamped tensors are the examples that they hold.
class TracingPause : Pinned {
 public:
  TracingPause() : outer_(std::exchange(Tracing::active, nullptr)) {}
  ~TracingPause() { Tracing::active = outer_; }

 private:
  Tracing* outer_;
};

/// Whether `t` is only an example of the values that a graph will meet.
inline bool varies(const Tensor& t) { return stamp_of(t).varies && Tracing::active != nullptr; }

/// Called wherever the memory of `t` is used with no primitive.
inline void note_raw_use(const Tensor& t) {
  if (varies(t))
    Tracing::give_up("reads the values of a tensor", "to choose by a value, use where");
}

}  // namespace spool::detail
