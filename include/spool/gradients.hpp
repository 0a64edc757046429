#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "spool/detail/call.hpp"
#include "spool/operand.hpp"

#pragma GCC visibility push(default)
namespace spool {

class GradScaler;
class Tape;
namespace distributed {
class Group;
}
namespace optim {
class Optimizer;
}

/// In a signature: pass a `Parameter`, or a tensor that a tape has watched.
class Watched {
 public:
  /// A result of `Tape::watch`.
  Watched(Tensor tensor, Location where = Location::current())
      : tensor_(std::move(tensor)), where_(where) {}
  /// A parameter, with all its reads.
  Watched(Parameter parameter, Location where = Location::current())
      : parameter_(std::move(parameter)), where_(where) {}

 private:
  friend class Gradients;
  friend class Tape;

  Tensor tensor_;
  Parameter parameter_;
  Location where_;
};

/// The result of `Tape::backward`: a gradient for each parameter and watched tensor. It is a value.
class [[nodiscard]] Gradients {
 public:
  /// No gradients, ready for `+=`.
  Gradients() = default;

  /// The gradient of `source`: zeros if the loss does not depend on it. Throws `TapeError` if it
  /// was never watched, or only after it was used.
  Tensor operator[](const Watched& source) const;
  /// Whether the loss depends on `source`.
  [[nodiscard]] bool contains(const Watched& source) const;
  /// The parameters that the loss depends on, in the order in which they were made.
  [[nodiscard]] std::vector<Parameter> parameters() const;

  /// Takes the union, and adds where both have a gradient. Sums of 16-bit floats are kept in
  /// float32.
  Gradients& operator+=(detail::Located<Gradients> other) &;
  /// Scales every gradient.
  Gradients& operator*=(const Operand& factor) &;
  /// Sets the gradient of `parameter`, whose shape, dtype and device it must have. Gradients of a
  /// scaled loss must be unscaled first.
  void set(const Parameter& parameter, const Tensor& gradient,
           Location where = Location::current()) &;
  /// Forgets the gradient of `source`.
  void erase(const Watched& source) &;
  /// Forgets those of several parameters.
  void erase(const std::vector<Parameter>& parameters) &;

  /// Scales the parameters' gradients so that their joint L2 norm is at most `max_norm`, and
  /// returns the norm before scaling. If that is not finite they are left for `step` to refuse.
  /// It refuses gradients that belong to several optimisers.
  double clip_norm(double max_norm, Location where = Location::current()) &;
  /// The same for only the parameters of `optimizer`.
  double clip_norm(double max_norm, const optim::Optimizer& optimizer,
                   Location where = Location::current()) &;
  /// The same for only `parameters`.
  double clip_norm(double max_norm, const std::vector<Parameter>& parameters,
                   Location where = Location::current()) &;
  /// The gradients of `parameters` end to end, each in logical order.
  Tensor flatten(const std::vector<Parameter>& parameters,
                 Location where = Location::current()) const;

 private:
  friend class GradScaler;
  friend class Tape;
  friend class optim::Optimizer;
  friend class distributed::Group;

  /// A watched tensor's identity, or (0, serial number) for a parameter.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  struct Item {
    Key key;
    Parameter parameter;
    Tensor gradient;
    DType dtype = DType::float32;  ///< Of the source. A sum or a product may be wider.
    bool reached = false;          ///< If not, `gradient` is an expanded zero.
    bool is_offset = false;        ///< It was not reached, as a derivative took it out of the loss.
    bool is_late = false;          ///< It was not reached, as it was watched too late.
  };

  static Key key_of(const Watched& source);
  [[nodiscard]] const Item* find(Key key) const;
  void put(const Parameter& parameter, const Tensor& gradient);
  void require_unscaled(const char* fix) const;

  std::vector<Item> items_;           ///< Sorted by key.
  std::optional<double> loss_scale_;  ///< What a `GradScaler` multiplied the loss by.
  double excess_ = 1;                 ///< The factor that is still in the gradients.
};

}  // namespace spool
#pragma GCC visibility pop
