#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/gradients.hpp"
#include "spool/mode.hpp"

namespace spool::detail {
struct Recording;
}

#pragma GCC visibility push(default)
namespace spool {

namespace detail {

/// What the `NoGrad` scopes of a thread say. Tapes are numbered as they open.
struct Pause {
  bool is_on = false;
  std::uint64_t below = 0;  ///< It pauses the tapes with lower numbers.
  std::optional<bool> training;
  std::uint64_t stated_below = 0;  ///< `training` overrules the tapes with lower numbers.
};
}  // namespace detail

/// The options of a `Tape`.
struct TapeOptions {
  /// Whether modules train while the tape is open. It may be left out for an ordinary training
  /// step: see `nn::Module::training`.
  StatedMode training = {};
  /// Whether reading a trainable parameter watches it.
  bool watch_parameters = true;
  /// Keeps every output alive, so that `to_html` can show it. Otherwise the page has only values
  /// that a rule saved, and host values of up to 64 elements.
  bool keep_values = false;
};

/// One entry of a tape, as the reverse sweep reaches it.
struct EntryInfo {
  std::size_t index = 0;                 ///< Its number in the printed tape.
  std::string op;                        ///< The op that made it.
  Location where = Location::unknown();  ///< The line of the forward call.
  std::string module;                    ///< The path of the module that made the call.
  Tensor gradient;                       ///< The gradient of the loss with respect to its output.
  Parameter parameter = {};              ///< If the entry is a parameter's, that parameter.
};

/// In an option: pass a vector of parameters or `{w, b}`, or leave it out for all. An empty vector
/// is none.
struct ChosenParameters {
  /// All.
  ChosenParameters() = default;
  /// These.
  ChosenParameters(std::vector<Parameter> parameters) : only(std::move(parameters)) {}
  /// The same, in braces.
  ChosenParameters(std::initializer_list<Parameter> parameters) : only(parameters) {}

  std::optional<std::vector<Parameter>> only;  ///< The list, if one was given.
};

/// The options of `Tape::backward`.
struct BackwardOptions {
  /// The gradient of the loss itself. A loss of more than one element needs one.
  Tensor seed = {};
  /// If given, only these parameters get gradients.
  ChosenParameters wrt = {};
  /// Called at each entry that a gradient reaches, last entry first.
  std::function<void(const EntryInfo&)> on_entry = nullptr;
};

/// The options of `Tape::grad`.
struct GradOptions {
  /// The gradient of the output itself. An output of more than one element needs one.
  Tensor seed = {};
};

/// The options of `Tape::to_html`.
struct HtmlOptions {
  /// The gradient of the loss itself. A loss of more than one element needs one.
  Tensor seed = {};
  /// The page's heading.
  std::string title = "Tape";
  /// Copies the lines around each call into the page, from the source files that can be read.
  bool show_source = false;
};

/// Records the ops of this thread that depend on something watched, from its construction until
/// `backward` or its end. Tapes nest: every open tape records.
class Tape {
 public:
  /// Opens the tape.
  [[nodiscard]] explicit Tape(const TapeOptions& options = {},
                              Location where = Location::current());
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// `input` under a new identity, whose gradient can be asked for. Its history is kept.
  Tensor watch(const Tensor& input, Location where = Location::current());

  /// The gradient of `output` with respect to `input`: zeros if it does not depend on it. The tape
  /// stays open and records the sweep, so the result can be differentiated again. It refuses an
  /// input that was made after the output, or is an unused view of a tensor that was used.
  Tensor grad(const Tensor& output, const Watched& input, const GradOptions& options = {},
              Location where = Location::current());

  /// The gradients with respect to a list, from one sweep.
  [[nodiscard]] std::vector<Tensor> grad(const Tensor& output,
                                         std::initializer_list<Watched> inputs,
                                         const GradOptions& options = {},
                                         Location where = Location::current()) {
    return grad_each(output, inputs, options, where);
  }
  /// The same for a vector of tensors or of parameters.
  template <class T>
  [[nodiscard]] std::vector<Tensor> grad(const Tensor& output, const std::vector<T>& inputs,
                                         const GradOptions& options = {},
                                         Location where = Location::current()) {
    return grad_each(output, std::vector<Watched>(inputs.begin(), inputs.end()), options, where);
  }

  /// Closes the tape and sweeps it once in reverse, freeing saved values as it goes. It refuses a
  /// term of `loss` that came from parameters behind the tape's back, and so can train nothing.
  Gradients backward(const Tensor& loss, const BackwardOptions& options = {},
                     Location where = Location::current());

  /// The number of entries.
  [[nodiscard]] std::size_t size() const;

  /// The entries as a Graphviz graph, with shapes, devices and saved values, grouped by module.
  [[nodiscard]] std::string to_dot() const;

  /// One self-contained web page that steps through the forward pass, and then the reverse sweep
  /// from `loss`. It runs that sweep, unrecorded, and leaves the tape open and as it was.
  [[nodiscard]] std::string to_html(const Tensor& loss, const HtmlOptions& options = {},
                                    Location where = Location::current()) const;

 private:
  friend std::string to_string(const Tape& tape);
  friend class distributed::Group;

  std::vector<Tensor> grad_each(const Tensor& output, const std::vector<Watched>& inputs,
                                const GradOptions& options, Location where);

  std::shared_ptr<detail::Recording> recording_;
};

/// A table of the entries: op, inputs, output, saved values, module and line.
[[nodiscard]] std::string to_string(const Tape& tape);

/// The options of `NoGrad`.
struct NoGradOptions {
  /// Whether modules train in the scope, while a tape is open. With no tape they evaluate.
  StatedMode training = {};
};

/// Pauses the tapes that are open on this thread, for a scope. What is computed there is a
/// constant, as if detached. A tape opened inside it records as usual.
class NoGrad {
 public:
  /// Begins the scope, and states no mode.
  [[nodiscard]] NoGrad() : NoGrad(NoGradOptions()) {}
  /// Begins the scope.
  [[nodiscard]] explicit NoGrad(const NoGradOptions& options);
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  detail::Pause outer_;
};

/// For a scope on this thread, throws `ValueError` from the first op, forward or backward, that
/// makes a NaN out of values that held none. `SPOOL_CHECK_NUMERICS=1` does so for the whole
/// program. Each result is then read, so a GPU is waited for.
class CheckNumerics {
 public:
  [[nodiscard]] CheckNumerics();
  CheckNumerics(const CheckNumerics&) = delete;
  CheckNumerics& operator=(const CheckNumerics&) = delete;
  ~CheckNumerics();

 private:
  std::optional<bool> outer_;
};

}  // namespace spool
#pragma GCC visibility pop
