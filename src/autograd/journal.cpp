// Journals nest. A question goes outwards until it meets one that is replaying, or the real thing,
// and each journal that it passed notes the answer.

#include "autograd/journal.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/pinned.hpp"
#include "core/storage.hpp"
#include "core/tracing.hpp"

namespace spool::detail {
namespace {

constinit thread_local Journal* innermost = nullptr;

/// Makes a journal the innermost for a scope.
class Within : Pinned {
 public:
  explicit Within(Journal* journal) : before_(std::exchange(innermost, journal)) {}
  ~Within() { innermost = before_; }

 private:
  Journal* before_;
};

}  // namespace

void Journal::run(const std::function<void()>& f) {
  outer_ = innermost;
  const Within within(this);
  f();
}

void Journal::write(const std::function<void()>& f) {
  run(f);
  for (auto& [cell, note] : cells_) note.after = value_of(note.parameter);
}

void Journal::replay(const std::function<void()>& f) const {
  Journal copy = *this;
  copy.replaying_ = true;
  copy.run(f);
}

Parameter Journal::find_changed() const {
  const Within past_stand_ins(innermost_full());
  for (const auto& [cell, note] : cells_) {
    if (!cell->is_buffer && !note.status.is_substituted &&
        TensorAccess::view(note.after) != TensorAccess::view(value_of(note.parameter)))
      return note.parameter;
  }
  return {};
}

void Journal::stand_in(const Parameter& parameter, const Tensor& value) {
  cells_[&cell_of(parameter)] = {parameter, {}, value, {}};
}

void Journal::open() {
  substituting_ = true;
  if (Tracing::active != nullptr) tracer_ = Tracing::active->id;
  outer_ = std::exchange(innermost, this);
}

void Journal::close() {
  // A user's scopes need not end in order.
  Journal** link = &innermost;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
}

/// The innermost that is not a substitution.
Journal* Journal::innermost_full() {
  Journal* journal = innermost;
  while (journal != nullptr && journal->substituting_) journal = journal->outer_;
  return journal;
}

Journal::Note& Journal::note_of(const Parameter& parameter) {
  const auto [place, is_new] = cells_.try_emplace(&cell_of(parameter));
  if (is_new) {
    const Within outside(outer_);
    place->second = {parameter, status_of(parameter), value_of(parameter), {}};
  }
  return place->second;
}

Tensor* Journal::replacement_of(const Parameter& parameter) {
  for (Journal* journal = innermost; journal != nullptr; journal = journal->outer_) {
    if (journal->substituting_ && !journal->cells_.contains(&cell_of(parameter))) continue;
    Note& note = journal->note_of(parameter);
    if (journal->replaying_ || journal->substituting_) return &note.before;
  }
  return nullptr;
}

Tensor Journal::value_of(const Parameter& parameter) {
  const Tensor* const replacement = replacement_of(parameter);
  return replacement != nullptr ? *replacement : cell_of(parameter).read();
}

void Journal::require_untraced(const Parameter& parameter) {
  if (Tracing::active == nullptr && !Tracing::is_in_a_loop) return;
  if (status_of(parameter).is_substituted) {
    Tracing::give_up("assigns to a stand-in");
  } else {
    Tracing::refuse_assignment(parameter.name());
  }
}

void Journal::assign(const Parameter& parameter, const Tensor& value) {
  require_untraced(parameter);
  if (Tensor* const replacement = replacement_of(parameter); replacement != nullptr) {
    *replacement = value;
  } else {
    cell_of(parameter).write(value);
  }
}

Journal::Status Journal::status_of(const Parameter& parameter) {
  const Cell& cell = cell_of(parameter);
  Journal* const full = innermost_full();
  Status status =
      full != nullptr ? full->note_of(parameter).status : Status{!cell.is_buffer && !cell.frozen};
  for (const Journal* journal = innermost; journal != full; journal = journal->outer_) {
    if (journal->cells_.contains(&cell)) return {status.is_trainable, true, journal->tracer_};
  }
  return status;
}

bool Journal::training(const std::function<bool()>& decide) {
  Journal* const journal = innermost_full();
  if (journal == nullptr) return decide();
  if (journal->replaying_) {
    if (journal->next_mode_ == journal->modes_.size()) refuse_replay("asked for more modes");
    return journal->modes_[journal->next_mode_++];
  }
  const Within outside(journal->outer_);
  return journal->modes_.emplace_back(training(decide));
}

Ticket Journal::draw(const std::function<Ticket()>& take) {
  Journal* const journal = innermost_full();
  if (journal == nullptr) return take();
  if (journal->replaying_) {
    if (journal->next_draw_ == journal->draws_.size()) refuse_replay("drew more random numbers");
    return journal->draws_[journal->next_draw_++];
  }
  const Within outside(journal->outer_);
  return journal->draws_.emplace_back(draw(take));
}

bool Journal::is_replaying() {
  const Journal* journal = innermost;
  while (journal != nullptr && !journal->replaying_) journal = journal->outer_;
  return journal != nullptr;
}

void refuse_replay(std::string_view difference) {
  fail<TapeError>(
      fmt::format("when the checkpoint's function was run again, it {}", difference),
      {.fix = "it must do the same each time; capture loop counters and tensors by value"});
}

}  // namespace spool::detail
