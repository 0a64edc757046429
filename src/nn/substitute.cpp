#include "spool/nn/substitute.hpp"

#include "autograd/journal.hpp"
#include "autograd/recorder.hpp"
#include "core/fail.hpp"

namespace spool::nn {

using namespace detail;

Substitute::Substitute(const Module& module, const StateDict& state, Location where)
    : journal_(std::make_unique<Journal>()) {
  const Call call("Substitute", where);
  const NamedParameters keys = module.every_key();
  const std::map<std::string, Parameter> own(keys.begin(), keys.end());
  std::map<const Cell*, std::string> first_keys;
  for (const auto& [key, value] : state) {
    const auto found = own.find(key);
    if (found == own.end()) {
      fail<ValueError>(fmt::format("the module has no {}", key),
                       {.fix = "use the keys of its named_parameters() and named_buffers()"});
    }
    const Parameter& parameter = found->second;
    if (!value.defined()) fail<ValueError>(fmt::format("{} is undefined", key));
    if (value.shape() != parameter.shape()) {
      fail<ShapeError>(fmt::format("{} is {} in the state but {} in the module", key, value.shape(),
                                   parameter.shape()));
    }
    const std::string& first = first_keys.try_emplace(&cell_of(parameter), key).first->second;
    if (!is_same_tensor(state.at(first), value)) {
      fail<ValueError>(
          fmt::format("{} and {} are tied, but the state gives them different tensors", first, key),
          {.fix = "give only one, which then stands in for both"});
    }
    journal_->stand_in(parameter, value);
  }
  journal_->open();
}

Substitute::~Substitute() { journal_->close(); }

}  // namespace spool::nn
