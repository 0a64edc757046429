#pragma once

// A function that is run twice must meet the same world twice. The library asks for each thing that
// can change (a parameter's value, a module's mode, a random draw) through the static functions
// here. Usually they give it as it is; a journal notes their answers, or gives them again.
// `nn::Substitute` is a journal too, with answers for some parameters and for nothing else.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/cell.hpp"

namespace spool::detail {

/// All that a random draw depends on.
struct Ticket {
  std::uint64_t seed = 0;
  std::uint64_t number = 0;
};

class Journal {
 public:
  /// Runs `f`, and notes what it asks for.
  void write(const std::function<void()>& f);
  /// Runs `f` with the answers that were noted. It draws nothing, and what it assigns is dropped.
  void replay(const std::function<void()>& f) const;
  /// A parameter, other than a buffer, whose value is not the one that `write` left; or none.
  [[nodiscard]] Parameter find_changed() const;

  /// Makes `value` the answer for `parameter`, from `open` until `close`.
  void stand_in(const Parameter& parameter, const Tensor& value);
  void open();
  void close();

  struct Status {
    bool is_trainable = false;
    bool is_substituted = false;
    std::uint32_t tracer = 0;  ///< The one that was active when it was substituted.
  };

  static Tensor value_of(const Parameter& parameter);
  static void assign(const Parameter& parameter, const Tensor& value);
  /// Ends a trace in which `parameter` is about to be assigned.
  static void require_untraced(const Parameter& parameter);
  static Status status_of(const Parameter& parameter);
  /// A module's mode, given how to work it out.
  static bool training(const std::function<bool()>& decide);
  /// The next draw, given how to take one from its generator.
  static Ticket draw(const std::function<Ticket()>& take);
  /// Whether generators should be left as they are.
  static bool is_replaying();

 private:
  struct Note {
    Parameter parameter;
    Status status;
    Tensor before;
    Tensor after;
  };

  static Journal* innermost_full();
  /// What a journal has in place of the cell's value, if one does.
  static Tensor* replacement_of(const Parameter& parameter);
  void run(const std::function<void()>& f);
  Note& note_of(const Parameter& parameter);

  std::unordered_map<const Cell*, Note> cells_;
  std::vector<bool> modes_;
  std::vector<Ticket> draws_;

  // While it runs
  Journal* outer_ = nullptr;
  bool replaying_ = false;
  bool substituting_ = false;
  std::uint32_t tracer_ = 0;
  std::size_t next_mode_ = 0;
  std::size_t next_draw_ = 0;
};

/// Throws the error for a second run that is not like the first.
[[noreturn]] void refuse_replay(std::string_view difference);

}  // namespace spool::detail
