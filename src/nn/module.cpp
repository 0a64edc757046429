// A module's tree: declaring its parts, and naming them.

#include "spool/nn/module.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/cell.hpp"
#include "core/fail.hpp"

namespace spool::nn {

using namespace detail;

namespace {

std::string joined(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

/// The parameters or the buffers among `keys`, each under its first key.
NamedParameters distinct(NamedParameters keys, bool buffers) {
  std::unordered_set<const Cell*> seen;
  std::erase_if(keys, [&](const auto& key) {
    const Cell& cell = cell_of(key.second);
    return cell.is_buffer != buffers || !seen.insert(&cell).second;
  });
  return keys;
}

std::vector<Parameter> without_names(const NamedParameters& named) {
  std::vector<Parameter> result;
  result.reserve(named.size());
  for (const auto& [name, parameter] : named) result.push_back(parameter);
  return result;
}

}  // namespace

Module::Module() : path_(Ref<ModulePath>::make("")) {}

Module::Module(Module&& other) noexcept
    : own_(std::move(other.own_)),
      children_(std::move(other.children_)),
      names_(std::move(other.names_)),
      path_(std::move(other.path_)),
      mode_(other.mode_.load()),
      frozen_(other.frozen_.load()) {
  for (const auto& [name, module] : children_) module->parent_ = this;
}

Module::~Module() = default;

void Module::require_new_name(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail<ValueError>(
        fmt::format("\"{}\" cannot be a name: it must not be empty or contain a dot", name));
  }
  if (names_.contains(name)) {
    fail<ValueError>(fmt::format("this module already has something named \"{}\"", name));
  }
}

void Module::adopt(const std::string& name, std::unique_ptr<Module> module, Location where) {
  const Call call("child", where);
  const std::scoped_lock lock(lock_);
  require_new_name(name);
  if (!module->path_ || !path_)
    fail<ValueError>(fmt::format("the module for \"{}\", or its parent, was moved from", name));
  module->set_path(joined(path_->text, name));
  module->parent_ = this;
  module->inherit_mode(*this);
  names_.insert(name);
  children_.emplace_back(name, std::move(module));
}

void Module::set_path(const std::string& path) {
  for (const auto& [name, parameter] : own_) {
    // A tied parameter keeps the name that its first owner gives it.
    Cell& cell = cell_of(parameter);
    if (cell.named_by == path_ && cell.name == joined(path_->text, name))
      cell.name = joined(path, name);
  }
  path_->text = path;
  for (const auto& [name, module] : children_) module->set_path(joined(path, name));
}

void Module::declare(const std::string& name, const Parameter& parameter) {
  const std::scoped_lock lock(lock_);
  require_new_name(name);
  names_.insert(name);
  own_.emplace_back(name, parameter);
  Cell& cell = cell_of(parameter);
  if (cell.named_by || !path_) return;
  cell.named_by = path_;
  cell.name = joined(path_->text, name);
}

Parameter Module::parameter(const std::string& name, const Tensor& value, Location where) {
  const Call call("parameter", where);
  return parameter(name, ParameterAccess::make(name, value, false));
}

Parameter Module::parameter(const std::string& name, const Parameter& other, Location where) {
  const Call call("parameter", where);
  if (!other.defined())
    fail<ValueError>(fmt::format("the parameter for \"{}\" is undefined", name));
  declare(name, other);
  return other;
}

Parameter Module::buffer(const std::string& name, const Tensor& value, Location where) {
  const Call call("buffer", where);
  return parameter(name, ParameterAccess::make(name, value, true));
}

void Module::collect(const std::string& prefix, NamedParameters& found) const {
  const std::scoped_lock lock(lock_);
  for (const auto& [name, parameter] : own_) found.emplace_back(joined(prefix, name), parameter);
  for (const auto& [name, module] : children_) module->collect(joined(prefix, name), found);
}

NamedParameters Module::every_key() const {
  NamedParameters found;
  collect("", found);
  return found;
}

NamedParameters Module::named_parameters() const { return distinct(every_key(), false); }
NamedParameters Module::named_buffers() const { return distinct(every_key(), true); }
std::vector<Parameter> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Parameter> Module::buffers() const { return without_names(named_buffers()); }

std::vector<std::pair<std::string, Module*>> Module::named_children() const {
  const std::scoped_lock lock(lock_);
  std::vector<std::pair<std::string, Module*>> found;
  found.reserve(children_.size());
  for (const auto& [name, module] : children_) found.emplace_back(name, module.get());
  return found;
}

void Module::apply(const std::function<void(Module&)>& f) {
  if (!f) fail<ValueError>("the function to apply is empty");
  for (const auto& [name, module] : named_children()) module->apply(f);
  f(*this);
}

}  // namespace spool::nn
