#include "spool/state_dict.hpp"

namespace spool {

StateDict add_prefix(const StateDict& state, const std::string& prefix) {
  StateDict result;
  for (const auto& [key, tensor] : state) result.emplace(prefix + key, tensor);
  return result;
}

StateDict strip_prefix(const StateDict& state, const std::string& prefix) {
  StateDict result;
  for (auto at = state.lower_bound(prefix); at != state.end() && at->first.starts_with(prefix);
       ++at)
    result.emplace(at->first.substr(prefix.size()), at->second);
  return result;
}

}  // namespace spool
