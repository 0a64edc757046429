#include "ops/creation/generator.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "core/tracing.hpp"
#include "spool/detail/lock.hpp"
#include "spool/ops/creation.hpp"

namespace spool {

using namespace detail;

namespace {

/// A state is {version, seed, draws}.
constexpr std::int64_t state_version = 1;

/// One lock serves all generators, since each holds it for a moment only.
constinit Lock mutex;
constinit Generator the_default;
constinit thread_local Generator* default_here = nullptr;

}  // namespace

Ticket GeneratorAccess::take(Generator& generator) {
  const std::scoped_lock lock(mutex);
  return {generator.seed_, generator.draws_++};
}

void Generator::manual_seed(std::uint64_t seed) {
  Tracing::give_up("seeds a generator");
  if (Journal::is_replaying()) return;
  const std::scoped_lock lock(mutex);
  *this = Generator(seed);
}

std::uint64_t Generator::initial_seed() const {
  const std::scoped_lock lock(mutex);
  return seed_;
}

Tensor Generator::get_state() const {
  Tracing::give_up("reads the state of a generator");
  const std::scoped_lock lock(mutex);
  return tensor(
      {state_version, static_cast<std::int64_t>(seed_), static_cast<std::int64_t>(draws_)});
}

void Generator::set_state(const Tensor& state, Location where) {
  const Call call("set_state", where);
  Tracing::give_up("seeds a generator");
  const bool is_list =
      state.defined() && state.dtype() == DType::int64 && state.dim() == 1 && state.numel() > 0;
  const auto values = is_list ? state.to_vector<std::int64_t>() : std::vector<std::int64_t>();
  if (values.size() != 3 || values[0] != state_version) {
    fail<ValueError>(fmt::format("state is not a generator's state of version {}", state_version),
                     {.tensors = {{"state", state}},
                      .fix = "pass what get_state gave, in this or an earlier release"});
  }
  if (Journal::is_replaying()) return;
  const std::scoped_lock lock(mutex);
  seed_ = static_cast<std::uint64_t>(values[1]);
  draws_ = static_cast<std::uint64_t>(values[2]);
}

DefaultGenerator::DefaultGenerator(std::uint64_t seed) : own_(seed), outer_(default_here) {
  Tracing::give_up("seeds a generator");
  default_here = &own_;
}

DefaultGenerator::~DefaultGenerator() { default_here = outer_; }

Generator& default_generator() {
  Tracing::give_up("uses a generator itself");
  return default_here != nullptr ? *default_here : the_default;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

}  // namespace spool
