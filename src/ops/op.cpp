#include "ops/op.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "autograd/numerics.hpp"
#include "core/dtype.hpp"

namespace spool::detail {
namespace {

/// Whether the program has asked for float64, so that no fix may tell it to leave that.
bool is_precise_default(DType dtype) { return dtype == DType::float64 && dtype == default_real; }

std::string name_of(const Arg& arg) {
  return arg.index < 0 ? std::string(arg.name) : fmt::format("{}[{}]", arg.name, arg.index);
}

bool is_learned(const Arg& arg) {
  const std::string_view name = arg.name;
  return name == "weight" || name == "bias" || name.starts_with("running_");
}

bool is_narrow(const Tensor& t) { return t.defined() && element_size(t.dtype()) == 2; }

bool needs_lowering(const Tensor& t, DType dtype) {
  return t.defined() && t.dtype() != dtype && (is_narrow(t) || t.dtype() == DType::float32);
}

using Words = std::array<std::uint64_t, 2>;

[[noreturn]] void refuse_undefined(const Op& op, const Arg& arg) {
  op.fail<ValueError>(fmt::format("{} is undefined", name_of(arg)),
                      "it was never given a value, or was moved from");
}

/// The C++ that names a device.
std::string source_text(Device device) {
  if (device == Device::cpu() || device == Device::meta())
    return fmt::format("Device::{}()", device);
  return fmt::format("Device::{}({})", device.type() == Device::Type::cuda ? "cuda" : "sim",
                     device.index());
}

}  // namespace

Op::Op(const char* name, Location where, std::initializer_list<Arg> args)
    : Op(name, where, args, Fusing()) {
  if (has_deferred_) settle();
}

Op::Op(const char* name, Location where, std::initializer_list<Arg> args, Fusing /*tag*/)
    : Op(name, where) {
  for (const Arg& arg : args) add(arg);
  admit();
}

Op::Op(const char* name, Location where, const char* list_name, const std::vector<Tensor>& tensors)
    : Op(name, where) {
  listed_ = std::make_unique<Listed>();
  listed_->args.reserve(tensors.size());
  for (int index = 0; const Tensor& tensor : tensors)
    listed_->args.emplace_back(list_name, tensor).index = index++;
  args_ = listed_->args;
  admit();
  if (has_deferred_) settle();
}

Op::Op(const char* name, Device device, std::span<const Arg> args) : Op(name, Location::unknown()) {
  device_ = device;
  args_ = args;
  if (!args.empty()) admit();
  if (has_deferred_) settle();
}

void Op::settle(std::size_t first) const {
  for (const Arg& arg : args_.subspan(first)) {
    if (arg.tensor != nullptr) detail::settle(*arg.tensor);
  }
}

void Op::admit() {
  if (args_.size() > most_named_args) {
    if (!listed_) listed_ = std::make_unique<Listed>();
    listed_->identities.resize(args_.size());
    identities_ = listed_->identities.data();
  }
  const Arg* first = nullptr;
  Device device;
  std::uint64_t marks = 0;  // Of all the identities, which have their runs and marks in one word.
  Identity* identity = identities_;
  for (const Arg& arg : std::span(args_)) {
    const Tensor* const tensor = arg.tensor;
    if (tensor != nullptr) {
      if (!tensor->defined()) refuse_undefined(*this, arg);
      if (is_stamped(*tensor)) Tracing::require_open(arg.name, *tensor);
      const Device own = TensorAccess::view(*tensor)->device;
      if (first == nullptr) {
        first = &arg;
        device = own;
      }
      if (own != device) refuse_devices(*first, arg);
      if (is_deferred(*tensor)) [[unlikely]]
        has_deferred_ = true;
    }
    const Identity own = tensor != nullptr ? identity_of(*tensor) : Identity();
    new (identity++) Identity(own);
    marks |= std::bit_cast<Words>(own)[0];
  }
  device_ = device;
  if (first == nullptr) fail<ValueError>("at least one tensor is needed");
  if (marks != 0) ask_tapes(std::bit_cast<Identity>(Words{marks, 0}));
}

void Op::ask_tapes(Identity all) {
  lineage_ = {.from_parameters = all.from_parameters, .from_scaled = all.from_scaled};
  std::optional<std::size_t> stale;
  for (std::size_t i = 0; i < args_.size(); ++i) {
    const Identity identity = identities_[i];
    if (is_followed(identity)) {
      followed_ |= Slots{1} << std::min<std::size_t>(i, 31);
    } else if (is_foreign(identity)) {
      fail<TapeError>(
          fmt::format("{} belongs to a tape that is open on another thread", name_of(args_[i])),
          "hand other threads its .detach()");
    } else if (identity.from_tape && Storage::present_run != 0 && is_stale(identity)) {
      stale = i;
    }
  }
  if (stale) note_stale(*stale);
  if (!all.from_scaled || !is_recorded()) return;
  for (const auto& [name, tensor, note] : shown()) require_unscaled(name, tensor);
}

void Op::note_stale(std::size_t arg) {
  lineage_.is_stale = true;
  if (!would_lose(identities_[arg], {identities_, args_.size()})) return;
  fail<TapeError>(
      fmt::format(
          "{} comes from a tape that has finished, so no gradient could flow back through it",
          name_of(args_[arg])),
      "if it is meant as a constant, detach() it; otherwise compute it again, or nest the tapes "
      "and call backward on the outer one");
}

void Op::refuse_devices(const Arg& a, const Arg& b) const {
  // What was left on the host is the likely mistake. Between two other devices, the data is.
  const bool move_b = b.tensor->device() == Device::cpu() ||
                      (a.tensor->device() != Device::cpu() && !is_learned(b));
  const Arg& stray = move_b ? b : a;
  const std::string call = fmt::format(".to({})", source_text((move_b ? a : b).tensor->device()));
  const bool in_module = Call::innermost().module_type != nullptr;
  const std::string name = name_of(stray);

  std::string fix = fmt::format("move {}{} with {}",
                                name.size() == 1 || stray.index >= 0 ? "" : "the ", name, call);
  if (in_module && called_by_user_ && (move_b ? a : b).tensor->device() == Device::meta()) {
    fix = "make new tensors with {.device = x.device()}, and declare kept ones with buffer()";
  } else if (in_module && called_by_user_) {
    fix += "; a tensor that a module keeps moves with it only if declared with buffer()";
  } else if (in_module && is_learned(stray)) {
    fix = fmt::format("move the model with {}; a layer moves with it only if declared with child()",
                      call);
  }
  Details details{shown(), fix};
  if (a.index >= 0) details.tensors = {{name_of(a), *a.tensor}, {name_of(b), *b.tensor}};
  detail::fail<DeviceError>(fmt::format("{} is on {} but {} is on {}", name_of(a),
                                        a.tensor->device(), name_of(b), b.tensor->device()),
                            details);
}

std::vector<Shown> Op::shown() const {
  std::vector<Shown> rows;
  for (const Arg& arg : args_) {
    if (arg.tensor != nullptr) rows.push_back({name_of(arg), *arg.tensor});
  }
  return rows;
}

void Op::require_floating(const char* name, const Tensor& tensor) const {
  if (is_floating_point(tensor.dtype())) return;
  fail<DTypeError>(fmt::format("{} is {}, but must be floating-point", name, tensor.dtype()),
                   fmt::format("convert it with .to(DType::{})", default_real));
}

void Op::require_boolean(const char* name, const Tensor& tensor) const {
  if (tensor.dtype() == DType::boolean) return;
  fail<DTypeError>(fmt::format("{} is {}, but must be boolean", name, tensor.dtype()),
                   fmt::format("compare it with something, as in {} != 0", name));
}

void Op::require_same_dtype(const char* name, const Tensor& tensor) const {
  const DType dtype = args_.front().tensor->dtype();
  if (tensor.dtype() == dtype) return;
  const std::string first = name_of(args_.front());
  fail<DTypeError>(fmt::format("{} is {} but {} is {}", first, dtype, name, tensor.dtype()),
                   is_precise_default(tensor.dtype())
                       ? fmt::format("convert {} with .to(DType::float64)", first)
                       : fmt::format("convert {} with .to(DType::{})", name, dtype));
}

void Op::require_same_floating_dtype() const {
  const Arg& first = args_.front();
  require_floating(first.name, *first.tensor);
  for (const Arg& arg : args_) {
    if (arg.tensor == nullptr || arg.tensor->dtype() == first.tensor->dtype()) continue;
    const bool convert_first = is_precise_default(arg.tensor->dtype()) ||
                               (is_learned(arg) && is_floating_point(arg.tensor->dtype()) &&
                                !is_precise_default(first.tensor->dtype()));
    fail<DTypeError>(
        fmt::format("{} is {} but {} is {}", first.name, first.tensor->dtype(), arg.name,
                    arg.tensor->dtype()),
        fmt::format("convert {} with .to(DType::{})", (convert_first ? first : arg).name,
                    (convert_first ? arg : first).tensor->dtype()));
  }
}

void Op::require_finite(const char* name, double option) const {
  if (!std::isfinite(option))
    fail<ValueError>(fmt::format("{} is {}, but must be finite", name, option));
}

void Op::require_share(const char* name, double option) const {
  if (!(option >= 0 && option <= 1))
    fail<ValueError>(fmt::format("{} is {}, but must be from 0 to 1", name, option));
}

void Op::require_rank(const char* name, const Tensor& tensor, std::int64_t rank,
                      const char* layout) const {
  if (tensor.dim() != rank)
    fail<ShapeError>(fmt::format("{} has rank {}, but must be {}", name, tensor.dim(), layout));
}

void Op::require_vector(const char* name, const Tensor& tensor, std::int64_t size,
                        const char* unit) const {
  if (!tensor.defined() || tensor.shape() == Shape(size)) return;
  fail<ShapeError>(fmt::format("{} is {}, but must be [{}]: one value for each {}", name,
                               tensor.shape(), size, unit));
}

bool Op::lowers() const {
  return autocast_.outer && std::ranges::any_of(args_, [&](const Arg& arg) {
           return arg.tensor != nullptr && needs_lowering(*arg.tensor, *autocast_.outer);
         });
}

Tensor Op::lowered(const Tensor& t) const {
  if (!autocast_.outer || !needs_lowering(t, *autocast_.outer)) return t;
  const bool is_weight = args_.size() > 1 && args_[1].tensor == &t && is_learned(args_[1]);
  return is_weight ? converted_weight(t, *autocast_.outer) : t.to(*autocast_.outer);
}

bool Op::raises() const {
  return autocast_.outer && std::ranges::any_of(args_, [](const Arg& arg) {
           return arg.tensor != nullptr && is_narrow(*arg.tensor);
         });
}

Tensor Op::raised(const Tensor& t) const {
  return autocast_.outer && is_narrow(t) ? t.to(DType::float32) : t;
}

void Op::require_sound(const Tensor& out) const {
  if (!has_nan(out)) return;
  // An argument that is gone had its buffer taken by an op that only moves values.
  const auto brought_it = [](const Arg& arg) {
    return arg.tensor != nullptr && (!arg.tensor->defined() || has_nan(*arg.tensor));
  };
  if (std::ranges::none_of(args_, brought_it)) refuse_nan("result", out, shown());
}

void Op::save_inputs(Slots needs, ShortList<Saved>& saved) const {
  saved.reserve(args_.size() + 1);
  for (const Arg& arg : args_) {
    Saved& slot = saved.emplace_back();
    if ((needs & arg0) != 0 && arg.tensor != nullptr) slot.tensor = kept(*arg.tensor);
    if ((needs & arg0) != 0 && arg.number != nullptr) slot.number = *arg.number;
    needs >>= 1U;
  }
}

void Op::save_outputs(Slots needs, std::span<const Tensor> outputs, ShortList<Saved>& saved) {
  for (const Tensor& output : outputs) {
    Saved& slot = saved.emplace_back();
    if ((needs & result) != 0 && output.defined()) slot.tensor = kept(output);
    needs >>= 1U;
  }
}

void Op::record(std::span<const Tensor> outputs, ShortList<Saved> saved, Rule rule) const {
  const std::span<const Identity> inputs(identities_, args_.size());
  detail::record(name_, inputs, outputs.front(), std::move(saved), std::move(rule),
                 outputs.size() - 1);
  for (const Tensor& out : outputs.subspan(1)) detail::record(name_, inputs, out, {}, nullptr);
}

}  // namespace spool::detail
