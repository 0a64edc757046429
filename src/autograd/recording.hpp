#pragma once

// What a tape is: a flat list of entries, one for each tensor that depends on something watched.
// An entry names its inputs by their positions in the list, so the list is already in the order
// that the reverse sweep needs, and nothing recurses.
//
// Read this first, then recorder.cpp (how entries get here), sweep.cpp (how gradients flow back)
// and tape.cpp (the public class).

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "autograd/rule.hpp"
#include "autograd/value_log.hpp"
#include "core/cell.hpp"
#include "spool/tape.hpp"

namespace spool::detail {

/// An entry's place in its tape.
using Position = std::int64_t;
/// The position of a tensor that the tape does not follow.
constexpr Position constant = -1;
/// To and from a position in another tape. It is below `constant`, which stays as it is.
constexpr Position elsewhere(Position position) { return -2 - position; }

struct Entry {
  const char* op = nullptr;
  ShortList<Position> inputs;
  ShortList<Saved> saved;  ///< Only what the rule needs.
  Rule rule;
  /// An op of several outputs has an entry for each, in a row. The first has the rule, and this
  /// count of the others.
  std::size_t later_outputs = 0;
  bool is_later_output = false;

  // The output is described, not kept: holding it would keep every activation alive.
  Shape shape;
  DType dtype = DType::float32;
  Device device;
  ValueLog::Place value;

  const char* call = nullptr;  ///< The op that the user called, which may be made of several.
  Location where = Location::unknown();
  Ref<ModulePath> module;
  const std::type_info* module_type = nullptr;
  std::uint64_t made = 0;    ///< By the clock of constants.
  bool has_closure = false;  ///< Its rule is a user's, and holds whatever that captured.

  // A source is an entry whose gradient `backward` returns: one of these is set.
  Identity watched;
  Parameter parameter;

  [[nodiscard]] bool is_source() const { return watched.run != 0 || parameter.defined(); }
  /// Frees all that the rule holds.
  void release() {
    saved.clear();
    rule = nullptr;
    has_closure = false;
  }
};

struct Recording {
  /// A deque, because `grad` appends entries while it reads earlier ones.
  std::deque<Entry, Recycled<Entry>> entries;

  /// A thread numbers its recorded tensors in sequence, so finding one's entry is a table look-up.
  Identity first;
  std::vector<Position> positions;
  /// All reads of a parameter share one entry, so their gradients add.
  std::unordered_map<const Cell*, Position> parameters;
  /// For each entry, its place in the sweep that last reached it.
  std::vector<std::size_t> places;

  // For sweep_checks.hpp
  /// The losses that a `GradScaler` made, and their scales.
  std::vector<std::pair<Position, double>> loss_scales;
  /// Each use of a constant that came from trainable parameters, in order.
  std::vector<std::pair<Position, Identity>> unrecorded_inputs;
  /// The entries whose derivatives have been taken while the tape recorded.
  std::vector<Position> differentiated;
  /// If set, it is told of each read of a parameter.
  std::function<void(const Parameter&, const Tensor& value, bool is_substituted)> on_read;

  /// Outputs for `to_html` to show. No gradient depends on them.
  ValueLog values;

  TapeOptions options;
  bool is_programs = false;  ///< It is a `Tape`, and not one that the library opened for itself.
  bool has_watched = false;
  std::thread::id thread = std::this_thread::get_id();
  std::uint64_t number = 0;  ///< Counts the tapes of its thread.
  std::atomic<bool> open = true;
  Location opened = Location::unknown();
  Location closed = Location::unknown();

  /// Set while a checkpoint is run again. What that tape follows, this one does, at `elsewhere`.
  const Recording* original = nullptr;

  [[nodiscard]] Position find(Identity identity) const {
    const std::uint64_t index = identity.serial - first.serial;
    if (identity.run == first.run && index < positions.size()) return positions[index];
    return original != nullptr ? elsewhere(original->find(identity)) : constant;
  }

  /// `output` and the entries from `first` on that it was computed from, last first.
  [[nodiscard]] ShortList<Position> ancestors(Position output, Position first = 0) const;

  [[nodiscard]] std::vector<Position> sources() const {
    std::vector<Position> found;
    for (Position at = 0; at < std::ssize(entries); ++at) {
      if (entries[at].is_source()) found.push_back(at);
    }
    return found;
  }
};

}  // namespace spool::detail
