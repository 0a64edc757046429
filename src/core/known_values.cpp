#include "core/known_values.hpp"

#include <mutex>

#include "core/storage.hpp"

namespace spool::detail {
namespace {

using Known = std::optional<Bounds>;

/// Guards every storage's `knowledge`.
constinit std::mutex knowledge_mutex;

const View& view_in(const Tensor& t) { return *TensorAccess::view(t); }

Knowledge& knowledge_of(const Tensor& t) {
  std::unique_ptr<Knowledge>& own = view_in(t).storage->knowledge;
  if (own == nullptr) own = std::make_unique<Knowledge>();
  return *own;
}

bool is_whole(const Tensor& t) {
  return is_dense(t) && t.numel() * element_size(t.dtype()) == view_in(t).storage->bytes;
}

Bounds bounds_of(DType integers) {
  if (integers == DType::boolean) return Bounds::between(0, 1);
  if (integers == DType::uint8) return Bounds::between(0, UINT8_MAX);
  // Beyond these, a double would round.
  return integers == DType::int32 ? Bounds::between(INT32_MIN, INT32_MAX)
                                  : Bounds::between(1 - 0x1p53, 0x1p53 - 1);
}

bool accepts(const Range& range, const Known& known) {
  const auto holds = [&](double least, double most) {
    return least > most || (least >= range.least && most <= range.most) ||
           (least == most && range.exempt && least == static_cast<double>(*range.exempt));
  };
  if (known && known->low > known->high) return true;
  return known && holds(known->low, known->low) && holds(known->high, known->high) &&
         holds(known->inner_low, known->inner_high);
}

/// What is known of the storage of `t`, and of `t` itself.
std::array<Known, 2> all_known(const Tensor& t) {
  const std::scoped_lock lock(knowledge_mutex);
  const View& view = view_in(t);
  const Knowledge* own = view.storage->knowledge.get();
  if (own == nullptr || own->is_exposed) return {};
  return {own->whole, view.checked > 0 && view.checked <= own->parts.size()
                          ? own->parts[view.checked - 1]
                          : Known()};
}

Known integers_in(const Tensor& t) {
  if (is_floating_point(t.dtype())) return {};
  if (t.numel() == 0) return Bounds();
  const auto [whole, part] = all_known(t);
  if (part || whole) return part ? part : whole;
  return element_size(t.dtype()) == 1 ? bounds_of(t.dtype()) : Known();
}

Known integers_in(Scalar number) {
  return number.dtype() == DType::float64 ? Known() : Bounds().with(number.to<double>());
}

Known integers_in(const Input& input) {
  return input.tensor != nullptr ? integers_in(*input.tensor) : integers_in(input.number);
}

Known either(const Known& a, const Known& b) { return a && b ? a->with(*b) : Known(); }

Bounds positions_below(std::int64_t size) {
  return Bounds::between(0, static_cast<double>(size - 1));
}

/// The bounds of host memory. Most blocks hold nothing new, and the loop that sees so is
/// vectorised.
template <class T>
Known scanned(const T* values, std::int64_t count) {
  constexpr std::int64_t block = 256;
  Bounds bounds = Bounds().with(static_cast<double>(values[0]));
  for (std::int64_t first = 0; first < count; first += block) {
    if (!(std::abs(bounds.low) < 0x1p53 && std::abs(bounds.high) < 0x1p53)) return {};
    const std::span part(values + first, std::min(block, count - first));
    const bool has_inner = bounds.inner_low <= bounds.inner_high;
    const auto low = static_cast<T>(bounds.low);
    const auto high = static_cast<T>(bounds.high);
    const auto least = has_inner ? static_cast<T>(bounds.inner_low) : low;
    const auto most = has_inner ? static_cast<T>(bounds.inner_high) : low;
    std::uint8_t are_old = 1;
    for (const T x : part)
      are_old &= int{x == low} | int{x == high} | (int{x >= least} & int{x <= most});
    if (are_old != 0) continue;
    for (const T x : part) {
      if (x != x) return {};
      bounds = bounds.with(static_cast<double>(x));
    }
  }
  return bounds;
}

// What each kernel writes to its `out`. That is unknown, but for these.

Known written_by(const auto& /*call*/) { return {}; }
Known written_by(const kernel::Copy& call) { return integers_in(call.from); }
Known written_by(const kernel::Fill& call) { return integers_in(call.value); }
Known written_by(const kernel::Gather& call) { return integers_in(call.input); }
Known written_by(const kernel::Sort& call) { return positions_below(call.input.shape()[call.dim]); }

Known written_by(const kernel::Transfer& call) {
  constexpr std::int64_t few = 4096;
  const Tensor& from = call.from;
  if (from.device().type() == Device::Type::cuda || from.numel() == 0) return integers_in(from);
  switch (from.dtype()) {
    case DType::boolean:
    case DType::uint8: return scanned(address<std::uint8_t>(from), from.numel());
    case DType::int32: return scanned(address<std::int32_t>(from), from.numel());
    case DType::int64: return scanned(address<std::int64_t>(from), from.numel());
    case DType::float32:
      return from.numel() <= few ? scanned(address<float>(from), from.numel()) : Known();
    default: return {};
  }
}

Known written_by(const kernel::Arange& call) {
  if (!integers_in(call.start) || !integers_in(call.step)) return {};
  const auto first = call.start.to<double>();
  const double span = call.step.to<double>() * static_cast<double>(call.out.numel() - 1);
  return std::abs(span) < 0x1p53
             ? Bounds::between(first + std::min(span, 0.0), first + std::max(span, 0.0))
             : Known();
}

Known written_by(const kernel::Random& call) {
  const Draw& draw = call.draw;
  if (draw.kind != Draw::Kind::integer || draw.range > UINT32_MAX) return {};
  const auto low = static_cast<double>(draw.low);
  return Bounds::between(low, low + static_cast<double>(draw.range - 1));
}

Known written_by(const kernel::Reduce& call) {
  if (call.reducer == Reducer::sum || call.input.numel() == 0) return {};
  if (call.reducer == Reducer::max || call.reducer == Reducer::min) return integers_in(call.input);
  return positions_below(call.input.numel() / call.out.numel());
}

Known written_by(const kernel::Map& call) {
  if (is_predicate(call.formula)) return bounds_of(DType::boolean);
  return std::holds_alternative<formula::Where>(call.formula)
             ? either(integers_in(call.inputs[1]), integers_in(call.inputs[2]))
             : Known();
}

void note_written(const Tensor& t, Known written) {
  if (!t.defined() || t.numel() == 0 || t.device().type() != Device::Type::cuda) return;
  if (!written && view_in(t).storage->knowledge == nullptr) return;  // No other thread can see it.
  if (written && !is_floating_point(t.dtype())) {  // What does not fit has wrapped.
    const Bounds held = bounds_of(t.dtype());
    if (!accepts({held.low, held.high}, written)) written.reset();
  }
  const std::scoped_lock lock(knowledge_mutex);
  Knowledge& own = knowledge_of(t);
  own.whole = is_whole(t) ? written : either(own.whole, written);
  std::ranges::fill(own.parts, Known());
}

}  // namespace

bool is_known(const Tensor& t, const Range& range) {
  if (t.numel() == 0 || (element_size(t.dtype()) == 1 && accepts(range, bounds_of(t.dtype()))))
    return true;
  const auto [whole, part] = all_known(t);
  return accepts(range, whole) || accepts(range, part);
}

void note_checked(const Tensor& t, const Range& range) {
  constexpr std::size_t most_parts = 64;
  if (t.device().type() != Device::Type::cuda || is_borrowed(t) || range.least > range.most) return;
  Bounds bounds = Bounds::between(range.least, range.most);
  if (range.exempt) bounds = bounds.with(static_cast<double>(*range.exempt));
  const std::scoped_lock lock(knowledge_mutex);
  Knowledge& own = knowledge_of(t);
  if (is_whole(t)) {
    own.whole = bounds;
    return;
  }
  auto part = std::ranges::find(own.parts, bounds);
  if (part == own.parts.end() && own.parts.size() == most_parts) return;
  if (part == own.parts.end()) part = own.parts.emplace(part, bounds);
  view_in(t).checked = static_cast<std::uint8_t>(part - own.parts.begin() + 1);
}

void note_unwritten(const Tensor& t) { note_written(t, Bounds()); }

void note_exposed(const Tensor& t, bool for_good) {
  if (for_good) view_in(t).storage->is_exported = true;
  if (t.device().type() != Device::Type::cuda) return;
  const std::scoped_lock lock(knowledge_mutex);
  Knowledge& own = knowledge_of(t);
  own.whole.reset();
  std::ranges::fill(own.parts, Known());
  own.is_exposed = own.is_exposed || for_good;
}

void follow_values(const kernel::Any& kernel, void (*run)(const kernel::Any&)) {
  const auto follow = [&]<class Kernel>(const Kernel* call) {
    // An output other than `out` is a new tensor, of which nothing is known, but for these.
    if constexpr (std::is_same_v<Kernel, kernel::BatchNormGradient>) note_written(call->dx, {});
    if constexpr (std::is_same_v<Kernel, kernel::Update>) {
      for (const ParameterUpdate& u : call->updates) {
        for (const Tensor* t : {&u.value, &u.first, &u.second}) note_written(*t, {});
      }
    }
    if constexpr (requires { call->out; }) {
      const Tensor& out = call->out;
      const bool is_followed =
          out.numel() > 0 && out.device().type() == Device::Type::cuda &&
          (!is_floating_point(out.dtype()) || std::is_same_v<Kernel, kernel::Transfer>);
      const Known written = is_followed ? written_by(*call) : Known();
      run(kernel);
      note_written(out, written);
    } else {
      run(kernel);
    }
  };
  std::visit(follow, kernel);
}

}  // namespace spool::detail
