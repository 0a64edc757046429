// Reverse mode: walk the entries from the output back to the start. By the time an entry is
// reached, everything that used its output has been visited, so its gradient is complete.

#include "autograd/sweep.hpp"

#include <algorithm>

#include "autograd/autocast.hpp"
#include "autograd/numerics.hpp"
#include "core/backend.hpp"
#include "core/dtype.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "spool/ops/elementwise.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

/// The gradient of a broadcast: an element that was used many times gets the sum of their
/// gradients.
Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  const std::int64_t added = gradient.dim() - std::ssize(shape);
  Dims repeated;
  for (std::int64_t d = 0; d < gradient.dim(); ++d) {
    if (d < added || shape[d - added] != gradient.shape()[d]) repeated.push_back(d);
  }
  return sum(gradient, repeated, {.keepdim = true}).reshape(shape);
}

class Sweep final : Step {
 public:
  Sweep(Recording& tape, const SweepRequest& request)
      : tape_(tape), request_(request), first_(request.output), places_(std::move(tape.places)) {
    // Nothing before the earliest target can lead to one.
    for (const Position target : request.targets) {
      if (target != constant) first_ = std::min(first_, target);
    }
    places_.resize(tape.entries.size());
    const ShortList<Position> ancestors = tape.ancestors(request.output, first_);
    nodes_.resize(ancestors.size());
    for (std::size_t place = 0; const Position at : ancestors) {
      nodes_[place].at = at;
      nodes_[place].entry = &tape.entries[at];
      places_[at] = place++;
    }
    for (const Position target : request.targets) {
      if (covers(target)) node(target).is_target = true;
    }
    for (std::size_t place = nodes_.size(); place-- > 0;) {
      const auto is_wanted = [&](Position input) {
        return input >= first_ && node(input).matters();
      };
      nodes_[place].has_wanted_input = std::ranges::any_of(nodes_[place].entry->inputs, is_wanted);
    }
  }
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;
  ~Sweep() { tape_.places = std::move(places_); }

  std::vector<Tensor> run() {
    if (request_.consume) free_others();
    node(request_.output).gradient = request_.seed;
    for (const Node& next : nodes_) {
      at_ = next.at;
      entry_ = next.entry;
      if (next.matters() && is_reached(at_)) visit(at_);
      if (request_.consume) entry_->release();
    }
    std::vector<Tensor> results;
    results.reserve(request_.targets.size());
    for (const Position target : request_.targets) {
      const Tensor result = covers(target) ? finished(target).gradient : Tensor();
      results.push_back(!result.defined() || is_dense(result) ? result : result.contiguous());
    }
    return results;
  }

 private:
  struct Node {
    /// Whether a gradient that reaches this entry would get to a target.
    [[nodiscard]] bool matters() const { return is_target || has_wanted_input; }

    Position at = constant;
    Entry* entry = nullptr;
    Tensor gradient;
    bool is_target = false;
    bool has_wanted_input = false;
    int parts = 0;  ///< How many gradients have been added up.
  };

  /// Frees what the entries that the sweep will not come to have saved.
  void free_others() {
    if (nodes_.size() == tape_.entries.size()) return;
    for (Position at = 0; Entry & entry : tape_.entries) {
      if (!covers(at++)) entry.release();
    }
  }

  void visit(Position at) {
    const Node& current = finished(at);
    if (request_.on_entry && current.gradient.defined()) {
      request_.on_entry({static_cast<std::size_t>(at), entry_->op, entry_->where,
                         entry_->module ? entry_->module->text : "", current.gradient,
                         entry_->parameter});
    }
    if (!current.has_wanted_input || !entry_->rule) return;
    // Errors in the rule are reported at the forward call.
    Call call({entry_->op, entry_->where, &entry_->module, entry_->module_type, true});
    call.time(entry_->call, true);
    // A rule may pass through a NaN on its way to a sound result, so only its results are checked.
    refuses_nan_ = checks_numerics();
    const NumericsPause pause;
    gradient = take(at);
    for (Position k = 1; k <= static_cast<Position>(entry_->later_outputs); ++k)
      later_gradients.push_back(take(at + k));
    saved = entry_->saved;
    input_count = entry_->inputs.size();
    entry_->rule(*this);
    gradient = Tensor();
    later_gradients.clear();
  }

  /// An entry that will get no more gradients, with their sum in its own dtype.
  Node& finished(Position at) {
    Node& own = node(at);
    if (std::exchange(own.parts, 0) >= 2) own.gradient = own.gradient.to(own.entry->dtype);
    return own;
  }

  /// An entry's finished gradient.
  Tensor take(Position at) {
    if (!covers(at)) return {};
    const Node& source = finished(at);
    refuses_nan_ = refuses_nan_ && !has_nan(source.gradient);
    return node(at).is_target ? node(at).gradient : std::move(node(at).gradient);
  }

  [[nodiscard]] const Shape& shape_of(std::size_t input) const override {
    return nodes_[places_[entry_->inputs[input]]].entry->shape;
  }

  [[nodiscard]] bool wants(std::size_t input) const override {
    if (input >= entry_->inputs.size()) return false;
    const Position at = entry_->inputs[input];  // It has a node, unless it is before them all.
    return at >= first_ && nodes_[places_[at]].matters();
  }

  void give(std::size_t input, Tensor part) override {
    const Position at = entry_->inputs[input];
    const Entry& source = *node(at).entry;
    if (part.shape() != source.shape) {
      tell(input, part, Given::broadcast);
      if (element_size(part.dtype()) < element_size(source.dtype)) part = part.to(source.dtype);
      part = sum_to(part, source.shape);
    }
    if (part.dtype() != source.dtype) part = part.to(source.dtype);
    tell(input, part, Given::whole);
    // Where a tensor was used twice, its gradients add.
    update(at, [&](Tensor total) {
      if (!total.defined()) return std::move(part);
      // A long sum of 16-bit floats would stall, so it goes on in float32.
      if (++node(at).parts == 2) total = total.to(arithmetic_type(total.dtype()));
      return std::move(total) + std::move(part);
    });
  }

  void give(std::size_t input, const Slice& slice, const Tensor& part) override {
    const Position at = entry_->inputs[input];
    const Entry& whole = *node(at).entry;
    if (part.shape() == whole.shape) {
      give(input, part);
      return;
    }
    tell(input, part, Given::slice);
    update(at, [&](Tensor total) {
      if (!total.defined()) {
        total = allocate(whole.shape, whole.dtype, whole.device,
                         slice.order.empty() ? memory_order(part) : slice.order);
        launch(kernel::Fill{0, total});
      }
      return add_to_slice(std::move(total), slice, part);
    });
  }

  void give(std::size_t input, const Positions& positions, const Tensor& part) override {
    const Position at = entry_->inputs[input];
    const Entry& whole = *node(at).entry;
    tell(input, part, Given::slice);
    update(at, [&](Tensor total) {
      if (!total.defined()) {
        total = allocate(whole.shape, whole.dtype, whole.device);
        launch(kernel::Fill{0, total});
      } else if (++node(at).parts == 2) {
        total = total.to(arithmetic_type(total.dtype()));
      }
      return add_at(std::move(total), positions, part);
    });
  }

  void tell(std::size_t input, const Tensor& part, Given given) const {
    if (request_.on_give) request_.on_give(at_, input, part, given);
  }

  template <class Add>
  void update(Position at, const Add& add) {
    Tensor& total = node(at).gradient;
    const bool must_be_sound = refuses_nan_ && !has_nan(total);
    total = add(std::move(total));
    if (must_be_sound && has_nan(total) && std::ranges::none_of(saved, has_nan))
      refuse_nan("gradient", total, {});
  }

  /// Whether any output of the op at this entry has a gradient.
  bool is_reached(Position at) {
    if (entry_->later_outputs == 0) return node(at).gradient.defined();
    for (const Position last = at + static_cast<Position>(entry_->later_outputs); at <= last;
         ++at) {
      if (covers(at) && node(at).gradient.defined()) return true;
    }
    return false;
  }

  /// Whether the entry has a node. Its place may be left over from another sweep.
  [[nodiscard]] bool covers(Position at) const {
    return at > constant && at <= request_.output && places_[at] < nodes_.size() &&
           nodes_[places_[at]].at == at;
  }
  Node& node(Position at) { return nodes_[places_[at]]; }

  Recording& tape_;
  const SweepRequest& request_;
  Position first_;
  /// Borrowed from the tape, so that a short sweep of a long tape takes a short time.
  std::vector<std::size_t> places_;
  std::vector<Node> nodes_;
  Position at_ = constant;
  Entry* entry_ = nullptr;
  bool refuses_nan_ = false;
};

}  // namespace

std::vector<Tensor> sweep(Recording& tape, const SweepRequest& request) {
  if (request.output == constant) return std::vector<Tensor>(request.targets.size());
  const AutocastScope uncast;  // A rule works in the dtypes that its op used.
  return Sweep(tape, request).run();
}

}  // namespace spool::detail
