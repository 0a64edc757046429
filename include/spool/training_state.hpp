#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "spool/generator.hpp"
#include "spool/io.hpp"
#include "spool/ops/creation.hpp"
#include "spool/parameter.hpp"

#pragma GCC visibility push(default)
namespace spool::io {

/// All that a run needs to go on, in one safetensors file. It refers to its parts, which must
/// outlive it, and always includes `default_generator()`.
///
///     io::TrainingState state({{"model", net}, {"optimizer", adam}, {"loader", loader}});
///     state.resume("run.safetensors");
class TrainingState {
 public:
  /// A name with no dot, and what it stands for.
  class Part {
   public:
    /// A module, optimiser, schedule, scaler or loader, or your own class with their two functions.
    template <class T>
      requires requires(T& part) { part.load_state_dict(part.state_dict()); }
    Part(std::string name, T& part)
        : name_(std::move(name)),
          save_([&part] { return part.state_dict(); }),
          load_([&part](const StateDict& state) { load_into(part, state); }) {}

    /// A number, such as a count of steps.
    template <class T>
      requires std::is_arithmetic_v<T> && (!std::is_const_v<T>)
    Part(std::string name, T& number)
        : Part(
              std::move(name), [&number] { return full({}, number, {Scalar(number).dtype()}); },
              [&number](const Tensor& value) {  // An unsigned number of 64 bits is stored as the
                                                // signed one with its bits.
                using Stored =
                    std::conditional_t<std::is_unsigned_v<T> && sizeof(T) == 8, std::int64_t, T>;
                number = static_cast<T>(value.item<Stored>(Location::unknown()));
              }) {}

    /// A tensor, which is loaded in its saved shape and dtype, to the device that it is on.
    Part(std::string name, Tensor& tensor);
    /// A parameter that belongs to no module.
    Part(std::string name, const Parameter& parameter);
    /// A generator of your own.
    Part(std::string name, Generator& generator);

   private:
    friend class TrainingState;

    Part(std::string name, const std::function<Tensor()>& get,
         const std::function<void(const Tensor&)>& set);

    /// Errors should cite the user's line, and not this header's.
    template <class T>
    static void load_into(T& part, const StateDict& state) {
      if constexpr (requires { part.load_state_dict(state, {}, Location::unknown()); }) {
        part.load_state_dict(state, {}, Location::unknown());
      } else if constexpr (requires { part.load_state_dict(state, Location::unknown()); }) {
        part.load_state_dict(state, Location::unknown());
      } else {
        part.load_state_dict(state);
      }
    }

    std::string name_;
    std::function<StateDict()> save_;
    std::function<void(const StateDict&)> load_;
  };

  /// The parts must outlive it, and have different names.
  TrainingState(std::initializer_list<Part> parts, Location where = Location::current());

  /// Adds one more part.
  void add(const Part& part, Location where = Location::current());

  /// Writes the file, with each part's keys after its name and a dot. If the program dies
  /// meanwhile, the earlier file is still whole.
  void save(const std::string& path, const SaveOptions& options = {},
            Location where = Location::current()) const;
  /// Restores every part, or if it throws, none. The file must have exactly these parts.
  void load(const std::string& path, Location where = Location::current()) const;
  /// `load` if there is a file at `path`. Returns whether there was.
  bool resume(const std::string& path, Location where = Location::current()) const;

 private:
  std::vector<Part> parts_;
};

}  // namespace spool::io
#pragma GCC visibility pop
