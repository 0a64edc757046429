#include "spool/training_state.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <set>

#include "core/fail.hpp"

namespace spool::io {

using namespace detail;

namespace {

constexpr std::int64_t format_version = 1;
/// It has no dot, so it is no part's key.
constexpr const char* version_key = "training_state_format";
constexpr const char* value_key = "value";
/// Which rank of a job wrote the file, if not the first.
constexpr const char* rank_key = "training_state_rank";
constexpr const char* generator_key = "default_generator.value";

/// This process's rank, as its launcher says.
std::int64_t own_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(name)) return std::strtol(value, nullptr, 10);
  }
  return 0;
}

/// The ranks of a job make as many draws, but each may have a seed of its own. So from another
/// rank's file, only the count of draws is taken.
void keep_own_seed(StateDict& saved) {
  const auto writer = saved.extract(rank_key);
  const auto generator = saved.find(generator_key);
  if ((writer ? writer.mapped().item<std::int64_t>() : 0) == own_rank() ||
      generator == saved.end() || generator->second.shape() != Shape(3))
    return;
  std::vector<std::int64_t> state = generator->second.to_vector<std::int64_t>();
  state[1] = static_cast<std::int64_t>(default_generator().initial_seed());
  generator->second = tensor(state);
}

void require_format(const std::string& path, const StateDict& saved) {
  const auto found = saved.find(version_key);
  if (found == saved.end() || found->second.numel() != 1) {
    fail<FileError>(fmt::format("{} holds tensors, but no training state", path),
                    {.fix = "for weights alone, use model.load_state_dict(io::load(path))"});
  }
  if (const auto version = found->second.item<double>(); version != format_version)
    fail<FileError>(
        fmt::format("{} has format {}, but this Spool reads {}", path, version, format_version));
}

}  // namespace

TrainingState::Part::Part(std::string name, const std::function<Tensor()>& get,
                          const std::function<void(const Tensor&)>& set)
    : name_(std::move(name)),
      save_([get] { return StateDict{{value_key, get()}}; }),
      load_([set](const StateDict& state) {
        if (state.size() != 1 || !state.contains(value_key))
          fail<ValueError>("what was saved under this name is not a single value");
        set(state.at(value_key));
      }) {}

TrainingState::Part::Part(std::string name, Tensor& tensor)
    : Part(
          std::move(name), [&tensor] { return tensor; },
          [&tensor](const Tensor& value) {
            tensor = tensor.defined() && value.defined() ? value.to(tensor.device()) : value;
          }) {}

TrainingState::Part::Part(std::string name, const Parameter& parameter)
    : Part(
          std::move(name), [parameter] { return parameter.detach(); },
          [parameter](const Tensor& value) { parameter.assign(value.to(parameter.device())); }) {}

TrainingState::Part::Part(std::string name, Generator& generator)
    : Part(
          std::move(name), [&generator] { return generator.get_state(); },
          [&generator](const Tensor& value) { generator.set_state(value); }) {}

TrainingState::TrainingState(std::initializer_list<Part> parts, Location where) {
  add({"default_generator", default_generator()});
  for (const Part& part : parts) add(part, where);
}

void TrainingState::add(const Part& part, Location where) {
  const Call call("TrainingState", where);
  if (part.name_.empty() || part.name_.find('.') != std::string::npos)
    fail<ValueError>(
        fmt::format("\"{}\" cannot be a name: it must not be empty or contain a dot", part.name_));
  if (std::ranges::count(parts_, part.name_, &Part::name_) > 0)
    fail<ValueError>(fmt::format("there is already a part named \"{}\"", part.name_));
  parts_.push_back(part);
}

void TrainingState::save(const std::string& path, const SaveOptions& options,
                         Location where) const {
  const Call call("save", where);
  StateDict all = {{version_key, full({}, format_version)}};
  if (own_rank() != 0) all[rank_key] = full({}, own_rank());
  for (const Part& part : parts_) all.merge(add_prefix(part.save_(), part.name_ + "."));
  io::save(path, all, options);
}

void TrainingState::load(const std::string& path, Location where) const {
  const Call call("load", where);
  StateDict saved = io::load(path);
  require_format(path, saved);
  keep_own_seed(saved);
  std::set<std::string> names;
  for (const auto& [key, tensor] : saved) {
    if (key != version_key) names.insert(key.substr(0, key.find('.')));
  }
  std::vector<StateDict> before;
  for (const Part& part : parts_) {
    before.push_back(part.save_());
    if (names.erase(part.name_) == 0 && !before.back().empty())
      fail<ValueError>(fmt::format("{} has no part named \"{}\"", path, part.name_),
                       {.fix = "name the parts as they were saved"});
  }
  if (!names.empty()) {
    fail<ValueError>(fmt::format("{} also holds {}, which would be lost", path,
                                 describe_some({names.begin(), names.end()})),
                     {.fix = "add that part; or, for one part alone, load "
                             "strip_prefix(io::load(path), \"name.\") into it"});
  }

  std::size_t loaded = 0;
  try {
    for (; loaded < parts_.size(); ++loaded) {
      const Part& part = parts_[loaded];
      const std::string name = fmt::format("load \"{}\"", one_line(part.name_));
      const Call own({.op = name.c_str(), .where = Call::innermost().where});
      part.load_(strip_prefix(saved, part.name_ + "."));
    }
  } catch (...) {
    while (loaded-- > 0) parts_[loaded].load_(before[loaded]);
    throw;
  }
}

bool TrainingState::resume(const std::string& path, Location where) const {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 && errno == ENOENT) return false;
  load(path, where);
  return true;
}

}  // namespace spool::io
