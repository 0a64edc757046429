#include "nn/call_log.hpp"

#include "core/deferred.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "nn/mode.hpp"

namespace spool::detail {
namespace {

constinit thread_local CallLog* open_log = nullptr;

void name_tree(const nn::Module& module, const std::string& path, CallLog& log) {
  log.names[&module] = path;
  for (const auto& [name, child] : module.named_children())
    name_tree(*child, path.empty() ? name : fmt::format("{}.{}", path, name), log);
}

}  // namespace

CallLog::CallLog(const nn::Module& model) : outer(open_log) {
  name_tree(model, "", *this);
  open_log = this;
}

CallLog::~CallLog() { open_log = outer; }

std::int64_t count_numbers(const std::vector<Parameter>& parameters) {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.numel();
  return count;
}

LayerCall::LayerCall(const nn::Module& module, Location where)
    : call_(module.path_, typeid(module), where), module_(module), log_(open_log) {
  if (log_ != nullptr) {
    row_ = log_->rows.size();
    log_->rows.push_back({.name = log_->names[&module],
                          .type = describe(typeid(module)),
                          .depth = log_->depth,
                          .outputs = {},
                          .parameters = count_numbers(module.parameters())});
    ++log_->depth;
  }
  ModeRule::enter(*this);
}

LayerCall::~LayerCall() {
  if (outer_ == nullptr) settle_unwritten();
  ModeRule::leave(*this);
  if (log_ != nullptr) --log_->depth;
}

void LayerCall::finish(const Tensor& output) {
  if (output.defined()) settle(output);
}

void LayerCall::note(const Tensors& outputs) const {
  nn::Summary::Row& row = log_->rows[row_];
  for (const Tensor& output : outputs) {
    row.outputs.push_back(output.shape());
    row.output_bytes += output.numel() * element_size(output.dtype());
  }
}

}  // namespace spool::detail
