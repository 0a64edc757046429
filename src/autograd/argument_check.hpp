#pragma once

#include <unordered_map>
#include <vector>

#include "autograd/pullback.hpp"

namespace spool::detail {

/// Finds a function that computes with a module's own parameters where it should have used its
/// arguments, so that their derivatives would be zeros.
class ArgumentCheck {
 public:
  explicit ArgumentCheck(const Tensors& inputs);

  /// To be told of each parameter that the function reads.
  void note_read(const Parameter& parameter, const Tensor& value, bool is_substituted);
  /// Refuses the finished call.
  void finish(const Pullback& pullback) const;

 private:
  /// What became of the parameter whose value an argument is, if it is one.
  struct Argument {
    Identity identity;
    Parameter read;
    bool is_read_by_module = false;
    bool is_substituted = false;
  };

  std::vector<Argument> arguments_;
  std::unordered_multimap<const View*, std::size_t> by_view_;
  const Ref<ModulePath>* caller_ = Call::innermost().module;
  Parameter first_read_;
};

}  // namespace spool::detail
