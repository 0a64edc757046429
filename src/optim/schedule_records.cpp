// An optimiser's log of schedules as named tensors.

#include "core/fail.hpp"
#include "optim/schedule_log.hpp"
#include "optim/trainee.hpp"
#include "spool/ops/creation.hpp"

namespace spool::detail {
namespace {

constexpr const char* count_key = "schedules.count";

std::string key_of(std::size_t schedule, std::string_view name) {
  return fmt::format("schedules.{}.{}", schedule, name);
}

std::string key_of(std::size_t schedule, std::size_t group, const char* name) {
  return key_of(schedule, fmt::format("param_groups.{}.{}", group, name));
}

}  // namespace

void ScheduleLog::write(StateDict& state) const {
  if (is_blind_) return;
  state[count_key] = full({}, std::ssize(entries_));
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const auto [options, progress] = entries_[i].record();
    state[key_of(i, "options")] = full({}, options);
    state[key_of(i, "steps")] = full({}, progress.steps);
    for (std::size_t group = 0; group < progress.groups.size(); ++group) {
      const auto [initial, last] = progress.groups[group];
      state[key_of(i, group, "initial_lr")] = full({}, initial, {DType::float64});
      state[key_of(i, group, "last_lr")] = full({}, last, {DType::float64});
    }
  }
}

std::optional<ScheduleLog::Records> ScheduleLog::read(StateReader& reader, std::size_t groups) {
  if (!reader.rest.contains(count_key)) return std::nullopt;
  const auto read_rate = [&](const std::string& key) {
    const double rate = reader.real(key);
    require_option(key.c_str(), rate);
    return rate;
  };
  Records records;
  for (const std::int64_t count = reader.count(count_key); std::ssize(records) < count;) {
    const std::size_t i = records.size();
    Record record = {reader.integer(key_of(i, "options")), {reader.count(key_of(i, "steps"))}};
    for (std::size_t g = 0; g < groups && reader.rest.contains(key_of(i, g, "last_lr")); ++g) {
      record.progress.groups.push_back(
          {read_rate(key_of(i, g, "initial_lr")), read_rate(key_of(i, g, "last_lr"))});
    }
    records.push_back(std::move(record));
  }
  return records;
}

}  // namespace spool::detail
