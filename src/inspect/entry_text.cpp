#include "inspect/entry_text.hpp"

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace spool::detail {

std::string call_text(const Entry& entry) {
  if (entry.parameter.defined()) return "parameter " + one_line(entry.parameter.name());
  std::string inputs;
  for (const Position input : entry.inputs) {
    inputs += inputs.empty() ? "" : ", ";
    inputs += input == constant ? "_" : fmt::format("%{}", input);
  }
  return fmt::format("{}({})", one_line(entry.op), inputs);
}

std::string saved_text(const Entry& entry) {
  std::string text;
  for (const Saved& saved : entry.saved) {
    if (!saved.tensor.defined()) continue;
    text += (text.empty() ? "saves " : ", ") + describe(saved.tensor.dtype(), saved.tensor.shape());
    const std::size_t whole = TensorAccess::view(saved.tensor)->storage->bytes;
    if (whole > saved.tensor.numel() * element_size(saved.tensor.dtype()))
      text += fmt::format(" (a view of {})", describe_bytes(static_cast<double>(whole)));
  }
  if (entry.has_closure) text += "holds what its backward captured";
  return text;
}

std::string module_text(const Entry& entry) {
  return entry.module ? one_line(entry.module->text) : "";
}

}  // namespace spool::detail
